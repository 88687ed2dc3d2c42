"""Loading models and generating with them: the registry, scheduling, sampling and the runners."""

import os

# The Hub's client reads this once, when it is imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
