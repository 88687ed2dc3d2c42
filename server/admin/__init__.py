"""Routes about the server itself: its models and its health."""
