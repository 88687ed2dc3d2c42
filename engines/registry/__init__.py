"""Which models are served, and which of them are in memory."""
