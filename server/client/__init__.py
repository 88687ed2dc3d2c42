"""Asking the app, in this process or at a server: for the commands and the library."""
