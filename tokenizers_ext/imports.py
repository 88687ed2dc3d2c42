import threading

LATE_IMPORT = threading.RLock()
"""Hold this to import a heavy library while a model loads.

Models load on threads. Two that import transformers at once get an empty module, since it swaps
itself for a lazy one, and other libraries' import cycles are no safer.
"""
