"""Output formats to grammars, and grammars to token masks."""
