"""The engine's packages have common names, which a program's own modules may take first."""

from importlib.util import find_spec
from pathlib import Path

from tokenmill._types import Error

_PACKAGES = ("server", "engines", "constraints", "tokenizers_ext")


def check_not_hidden() -> None:
    for name in _PACKAGES:
        found, ours = find_spec(name), Path(__file__).parents[1] / name / "__init__.py"
        if found and found.origin and Path(found.origin).resolve() != ours.resolve():
            message = f"{found.origin} hides Tokenmill's own package {name!r}."
            raise Error(f"{message} Rename it, or move it into a package.", "hidden_package")
