"""/v1/responses, and a store of recent responses."""
