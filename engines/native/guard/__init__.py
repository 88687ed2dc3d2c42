"""Checks kernels against NumPy, since most CPUs that run them are ones that we never did."""
