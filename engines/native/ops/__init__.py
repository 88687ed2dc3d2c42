"""A file for each kind of operation, which owns its tensors, scratch, state and emitter."""
