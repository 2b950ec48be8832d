"""Reading logged conversations and suites, with a file for each format."""
