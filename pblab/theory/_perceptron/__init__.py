"""The exact solver of the paper's model, its law of S and the closed forms."""
