"""Ways to see why a method scored as it did."""
