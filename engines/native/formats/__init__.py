"""The ways to store weights."""
