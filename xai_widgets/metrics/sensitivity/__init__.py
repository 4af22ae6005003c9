"""Max-sensitivity. Start at `scorer`."""
