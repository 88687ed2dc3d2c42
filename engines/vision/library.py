"""transformers' image processors for Pillow, without torch.

They need none, but import it wherever it is installed, which takes 4 s and 290 MB. So they come
from a copy of the package under another name, which is told that there is no torch.
"""

import importlib
import sys
from functools import cache
from importlib.metadata import version
from types import ModuleType

from tokenizers_ext.imports import LATE_IMPORT, bare_package

_COPY = "_torchless_transformers"


@cache
def image_processing(family: str) -> ModuleType:
    name = f"models.{family}.image_processing_pil_{family}"
    with LATE_IMPORT:
        try:
            _copy_package()
            bare_package(_COPY, "models", family)
            return importlib.import_module(f"{_COPY}.{name}")
        except (ImportError, AttributeError):  # Another release may need what the root defines.
            return importlib.import_module(f"transformers.{name}")


@cache
def _copy_package() -> None:
    bare_package(_COPY, "utils")
    vars(sys.modules[_COPY])["__version__"] = version("transformers")
    checks = importlib.import_module(f"{_COPY}.utils.import_utils")
    vars(checks)["is_torch_available"] = lambda: False
    del sys.modules[f"{_COPY}.utils"]  # So that its own __init__ runs, and passes that on.
    utils = importlib.import_module(f"{_COPY}.utils")
    # These two would import the real package.
    vars(utils).update(direct_transformers_import=lambda _: None, auto_docstring=_undocumented)


def _undocumented(decorated: object = None, **_: object) -> object:
    return decorated or _undocumented
