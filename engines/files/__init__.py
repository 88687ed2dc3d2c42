"""Where a model's files come from, and what is kept on disk."""
