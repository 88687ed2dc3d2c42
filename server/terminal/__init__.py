"""What the commands show, and the chat that `run` and `chat` share."""
