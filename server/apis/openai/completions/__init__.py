"""/v1/completions: plain text in, with no template."""
