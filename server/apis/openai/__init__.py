"""OpenAI's routes, and vLLM's additions to them."""
