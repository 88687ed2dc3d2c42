"""A model that transcribes: an audio encoder, and a decoder that attends to it."""
