"""The solver for a finite training set."""
