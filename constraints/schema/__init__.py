"""A JSON schema to one that llguidance takes, and what a validator must check besides."""
