"""What users call: each checks its arguments, then puts engines, theory and output to work."""
