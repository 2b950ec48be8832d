"""Frozen types, hashing, errors and the display of progress."""
