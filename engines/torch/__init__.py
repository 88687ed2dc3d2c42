"""The runners on torch, for whatever transformers loads."""
