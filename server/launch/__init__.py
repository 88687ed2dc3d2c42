"""What each coding agent must be told, so that it uses our server and no other."""
