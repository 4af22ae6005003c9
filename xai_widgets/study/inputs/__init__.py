"""Finds a run's images, classes and masks in folders, tables, lists and Datasets."""
