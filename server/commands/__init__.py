"""One file for each command of `tokenmill`."""
