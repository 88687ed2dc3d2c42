"""Llama-like decoders, as the two engines that convert them from safetensors see them."""
