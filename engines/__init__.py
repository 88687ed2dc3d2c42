"""Loading models and generating with them: the registry, scheduling, sampling and the runners."""
