"""Asking the core in this process, or a server that runs: for the commands and the library."""
