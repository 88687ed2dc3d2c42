"""The runners on torch and transformers."""
