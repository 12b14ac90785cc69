"""All that pblab writes: run folders, TensorBoard events and figures."""
