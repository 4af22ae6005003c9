"""The removal test. Start at `scorer`."""
