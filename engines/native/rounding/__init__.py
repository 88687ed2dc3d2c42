"""Rounds weights to few bits, by what their errors do to real activations."""
