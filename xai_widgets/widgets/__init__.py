"""Traits, messages and the worker thread. No mathematics."""
