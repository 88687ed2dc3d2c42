"""The ONNX Runtime runner, on a fused graph that is built from a model's safetensors."""

import os

# ONNX Runtime's builds report usage to Microsoft unless this is set before their import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
