"""The runners on torch and transformers."""

import os

# oneDNN, and torch's layer over it, each keep kernels for 1,024 shapes, at half a megabyte each
# and outside any budget. Every count of rows is a new shape, but a step needs fewer than ten.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
os.environ.setdefault("LRU_CACHE_CAPACITY", "64")
