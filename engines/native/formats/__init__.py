"""A file for each way to store weights."""
