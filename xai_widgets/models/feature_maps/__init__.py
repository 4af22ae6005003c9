"""Finds the layer of a CAM, and how its cells lie on the image. Start at `search`."""
