"""Runs the metrics on jobs (`schedule`), and turns what they have found into a record (`assemble`)."""
