"""How compiled code waits. It calls these by names of our own, which are the same everywhere."""

import ctypes
import sys

if sys.platform == "win32":
    # Its shortest sleep can last 15 ms, so a waiter offers its core to others and then spins on.
    _nap, NAP_TAKES_TIME = ctypes.WinDLL("kernel32").SwitchToThread, False
else:
    _nap, NAP_TAKES_TIME = ctypes.CDLL(None).usleep, True

FUNCTIONS = {
    name: ctypes.c_void_p.from_buffer(function).value
    for name, function in {
        "tokenmill_nap": _nap,
        "tokenmill_await_bell": ctypes.pythonapi.PyThread_acquire_lock,
        "tokenmill_ring_bell": ctypes.pythonapi.PyThread_release_lock,
    }.items()
}
"""Their addresses."""


def new_bell() -> int:
    """One of CPython's plain locks, taken. Every system has those, and they need no GIL."""
    api, lock = ctypes.pythonapi, ctypes.c_void_p
    bell: int = ctypes.PYFUNCTYPE(lock)(("PyThread_allocate_lock", api))()
    ctypes.PYFUNCTYPE(ctypes.c_int, lock, ctypes.c_int)(("PyThread_acquire_lock", api))(bell, 1)
    return bell
