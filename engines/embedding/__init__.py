"""Embedding models: how a text's hidden states become its vector."""
