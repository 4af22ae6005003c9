"""Brings what earlier releases stored to the current formats, which are all that the other packages know."""
