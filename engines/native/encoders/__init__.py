"""Programs in which a token may see its whole text or image, and nothing is kept after."""
