"""Files in OpenAI's batch format."""
