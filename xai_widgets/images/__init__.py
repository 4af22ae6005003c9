"""Reads any picture and turns it into a model's input."""
