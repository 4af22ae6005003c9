"""Faster ways to run a model. `verified` uses each only where it agrees with the untouched model."""
