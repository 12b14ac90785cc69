"""Where teachers, starts and examples come from."""
