"""Finds the logits in a model's output, and decides what they mean."""
