"""Importing this registers every kind. The weights add up to about 100."""

from tests.soak.kinds import admin, audio, bad_input, encoders, generation, hang_ups, stored, tokens

__all__ = ["admin", "audio", "bad_input", "encoders", "generation", "hang_ups", "stored", "tokens"]
