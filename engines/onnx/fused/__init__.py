"""The fused graph, which is built from a model's safetensors."""
