"""What carries requests over HTTP: the port, guards, keys, routes, statuses and streams."""
