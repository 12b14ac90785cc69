"""What is concluded from finished curves: verdicts, gaps, concerns and the rows of a sweep."""
