"""Carries a run out on Ray."""
