"""From a conversation to the ids that a model reads. Start at `prompt.py`."""
