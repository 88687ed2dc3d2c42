"""HTTP and the command line. OpenAI's vocabulary goes no further than this package."""
