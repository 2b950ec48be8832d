"""The public functions for runs: init, run, noise, report, compare and pin."""
