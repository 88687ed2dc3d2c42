"""What answers a request, whatever its dialect and whatever carried it here."""
