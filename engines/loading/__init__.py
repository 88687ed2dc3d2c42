"""From a model's spec to a running engine: choose, prepare, open."""
