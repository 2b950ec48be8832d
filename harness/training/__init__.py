"""Labelling logs, training an engagement classifier on them, and writing its card."""
