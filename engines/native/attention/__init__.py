"""Attention's kernel, its tasks, and a file for each way to keep keys and values."""
