"""The machinery that takes simulations and trainings to their end: slices, checkpoints, workers and progress."""
