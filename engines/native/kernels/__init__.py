"""The inner loops. Each is compiled once, for all the layers and models that call it."""
