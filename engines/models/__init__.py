"""What a model computes, read from its config.json. Nothing here knows of an engine."""
