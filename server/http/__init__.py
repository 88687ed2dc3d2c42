"""What every route shares: the port, guards, keys, bodies, limits, errors and streams."""
