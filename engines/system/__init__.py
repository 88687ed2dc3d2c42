"""What depends on the machine and its operating system."""
