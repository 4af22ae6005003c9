"""The metrics as the engine runs them, one a file. docs/extending.md shows how to add one."""
