"""A file for each family of instruction sets."""
