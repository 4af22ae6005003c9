"""Infidelity and explained. Start at `scorer`."""
