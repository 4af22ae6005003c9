"""A study as a paper's table, figure and paired tests."""
