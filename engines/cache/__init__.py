"""What the caches of all models hold, under one budget."""
