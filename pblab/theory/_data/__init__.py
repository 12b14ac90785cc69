"""The solver for a data set's own rows."""
