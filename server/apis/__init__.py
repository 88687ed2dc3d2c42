"""A folder for each API that the server speaks."""
