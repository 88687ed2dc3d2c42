"""A drafter that reads the hidden states of a model, and keeps its own state in that cache."""
