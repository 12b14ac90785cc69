"""The public functions. Each checks its arguments, and hands the work to the layers below."""
