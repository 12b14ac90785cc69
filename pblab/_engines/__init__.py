"""The ways to advance a batch of runs from one example to a later one."""
