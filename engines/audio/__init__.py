"""Sound: files to samples and back, spectrograms, and where in those anything happens."""
