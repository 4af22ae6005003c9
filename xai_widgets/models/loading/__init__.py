"""Builds a model from a SPEC, and reads what it says of its preprocessing and its classes."""
