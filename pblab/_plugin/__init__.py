"""Rules: how they are found, checked, called and captured as scalar programs."""
