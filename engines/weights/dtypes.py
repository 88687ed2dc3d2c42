"""NumPy's types by name. Those that ml_dtypes adds take a second to import, so only on demand."""

from typing import Any

import numpy as np

FLOATS = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
INTEGERS = {"I32": "int32", "I64": "int64"}
_ADDED_SIZES = {"bfloat16": 2, "float8_e4m3fn": 1, "float8_e5m2": 1, "float8_e8m0fnu": 1}


def numpy_type(name: str) -> np.dtype[Any]:
    if name in _ADDED_SIZES:
        import ml_dtypes  # noqa: F401
    return np.dtype(name)


def size_of(name: str) -> int:
    return _ADDED_SIZES.get(name) or np.dtype(name).itemsize
