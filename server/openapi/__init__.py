"""/openapi.json. Routes read their bodies themselves, so FastAPI cannot describe them."""
