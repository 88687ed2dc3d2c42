"""GGUF files, read into the same description and tensors as any other checkpoint."""
