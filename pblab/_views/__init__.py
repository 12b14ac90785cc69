"""Views of the record: TensorBoard, figures and tables."""
