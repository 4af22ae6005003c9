"""Watches and steers a forward pass at the level of its operators and its autograd graph."""
