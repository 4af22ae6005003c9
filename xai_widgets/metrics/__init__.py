"""The metrics: a file for each, or a folder for a large one. docs/extending.md shows how to add one."""
