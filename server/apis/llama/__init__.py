"""llama-server's /infill, which its editor plugins call."""
