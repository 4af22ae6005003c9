"""Whether a run belongs with the stored rows, and which cells it keeps, adds or replaces."""
