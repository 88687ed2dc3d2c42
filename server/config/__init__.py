"""Settings, from flags, the environment and config.yaml."""
