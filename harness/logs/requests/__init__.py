"""From a log of every request, each of which repeats the history, to each turn once."""
