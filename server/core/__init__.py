"""What every dialect reads its requests into, and the events that it writes its replies from."""
