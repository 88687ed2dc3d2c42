"""Speed, accuracy and memory. docs/performance.md has the figures and explains the method."""
