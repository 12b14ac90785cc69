"""The shipped rules, one to a file. A rule's name is its file's."""
