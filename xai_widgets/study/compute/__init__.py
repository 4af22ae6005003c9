"""Loads the models of a study, and computes rows on them."""
