"""From a call of torch code to a straight-line program."""
