"""Text to tokens and back: tokenizers, chat templates, token bytes, streaming and stop strings."""
