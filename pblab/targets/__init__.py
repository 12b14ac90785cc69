"""The shipped targets, one to a file. With several teachers each is the sum over their fields."""
