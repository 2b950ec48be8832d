"""Scoring a sealed run's sessions again, under a new instrument."""
