"""Caps on what one request may ask for."""

BODY_BYTES = 8 * 2**20
CHOICES = 16
PROMPTS = 256
INPUTS = 2048
STOPS = 32
STOP_CHARACTERS = 256
TOP_LOGPROBS = 20
