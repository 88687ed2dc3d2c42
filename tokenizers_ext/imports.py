import importlib
import sys
import threading
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType

LATE_IMPORT = threading.RLock()
"""Hold this to import a heavy library while a model loads.

Models load on threads. Two that import transformers at once get an empty module, since it swaps
itself for a lazy one, and other libraries' import cycles are no safer.
"""

_BARE = "_bare_transformers"


@cache
def transformers_utility(name: str) -> ModuleType:
    """A module of `transformers.utils`, without the packages above it.

    Importing those reads the source of every model, which is a fifth of a server's start.
    """
    with LATE_IMPORT:
        bare_package(_BARE, "utils")
        try:
            return importlib.import_module(f"{_BARE}.utils.{name}")
        except ImportError:  # In another release, it may need what the packages define.
            return importlib.import_module(f"transformers.utils.{name}")


def bare_package(root: str, *path: str) -> None:
    """Stands for a package of transformers under another `root`. No __init__ on the way is run."""
    spec = find_spec("transformers")
    assert spec and spec.origin
    for depth in range(len(path) + 1):
        bare = ModuleSpec(".".join([root, *path[:depth]]), None)
        bare.submodule_search_locations = [str(Path(spec.origin).parent.joinpath(*path[:depth]))]
        sys.modules.setdefault(bare.name, module_from_spec(bare))
