"""Packed batches on a GPU, where launching a kernel takes longer than running it."""
