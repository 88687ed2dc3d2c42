"""Runs a few texts through a model as it is converted, to fit the quantisation to it."""
