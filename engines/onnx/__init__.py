"""The runners on ONNX Runtime."""

import os

# ONNX Runtime's builds report usage to Microsoft unless this is set before their import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
