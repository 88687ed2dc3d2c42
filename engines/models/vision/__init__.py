"""The vision encoders that families share. Each reads a `vision_config`."""
