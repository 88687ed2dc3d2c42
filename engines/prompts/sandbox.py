"""The Jinja that chat templates are written for. A template is a stranger's program."""

import json
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace


class Verbatim(str):
    """A text that `tojson` leaves without quotes and escapes."""


class _Generation(Extension):
    """Its blocks only mark what a model is trained on."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> jinja2.nodes.Scope:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.Scope(body, lineno=line)


class _Namespace(Namespace):
    """Code outside the sandbox would call a member such as `__html__`."""

    def __init__(self, /, *args: Any, **members: Any) -> None:
        super().__init__()
        for name, value in dict(*args, **members).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise SecurityError(f"a namespace cannot have the member {name!r}")
        super().__setitem__(name, value)


class _Dict:
    """Through the class itself, `dict.update(x)` would change what the sandbox holds immutable."""

    fromkeys = staticmethod(dict.fromkeys)

    def __call__(self, /, *args: Any, **members: Any) -> dict[Any, Any]:
        return dict(*args, **members)


def _tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own escapes for HTML, and sorts keys."""
    if isinstance(value, Verbatim):
        return value
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


SANDBOX = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, "jinja2.ext.loopcontrols"]
)
SANDBOX.filters["tojson"] = _tojson
SANDBOX.globals.update(
    dict=_Dict(),
    namespace=_Namespace,
    raise_exception=_raise_exception,
    strftime_now=lambda format: datetime.now().strftime(format),
)
