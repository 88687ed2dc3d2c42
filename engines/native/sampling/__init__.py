"""Sampling, compiled, as the last stage of a step."""
