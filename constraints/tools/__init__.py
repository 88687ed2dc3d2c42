"""Tool calls: how each family of models writes them, their grammar, and reading them back."""
