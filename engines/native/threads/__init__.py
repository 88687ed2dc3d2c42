"""How threads share a step, and how models share the threads."""
