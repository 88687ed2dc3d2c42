"""Many requests from a file: OpenAI's format or a table, by the command or by the server."""
