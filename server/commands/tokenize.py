"""Shows how a model, or a bare tokenizer file, splits a text."""

import json
import sys
from dataclasses import replace
from itertools import cycle
from pathlib import Path

from engines.files.model_files import ADAPTER_CONFIG
from engines.loading.failures import explained
from engines.loading.sources import is_gguf, locate
from engines.loading.text import load_tokenizer
from server.config.problems import ConfigError
from server.config.specs import Config
from server.terminal.output import has_colour
from tokenizers_ext.token_bytes import display
from tokenizers_ext.tokenizer import Tokenizer

_COLOURS = (153, 156, 228, 217, 183)  # Pale ones, of the 256.


def run(config: Config, text: str | None, model: str | None, pattern: str | None) -> None:
    tokenizer = _load(config, model or config.models[0].name, pattern)
    try:
        text = (sys.stdin.buffer.read() if text is None else text.encode()).decode()
    except UnicodeError as error:
        raise ConfigError("The text is not UTF-8. Convert it, for example with iconv.") from error
    ids = tokenizer.encode(text, add_special_tokens=True)
    coloured, shown = has_colour(sys.stdout), []
    for id_, colour in zip(ids, cycle(_COLOURS)):
        piece = display(tokenizer.token_bytes[id_])
        form = f"\x1b[30;48;5;{colour}m{{}}\x1b[0m" if coloured else "{}|"
        shown.append(form.format(_visible(piece)) + "\n" * piece.endswith("\n"))
    print("".join(shown))
    print(json.dumps(ids))
    print(f"{len(ids)} tokens, {len(text)} characters")


def _load(config: Config, name: str, pattern: str | None) -> Tokenizer:
    spec = config.spec(name)
    overrides = {**spec.tokenizer_settings, **({"pattern": pattern} if pattern else {})}
    with explained(name):
        if isinstance(path := spec.source, Path) and not (path.is_dir() or is_gguf(path)):
            return Tokenizer.load(path.parent, path, overrides)
        if isinstance(path, Path) and path.is_dir() and _is_only_a_tokenizer(path):
            return Tokenizer.load(path, None, overrides)
        files = locate(spec.source, spec.revision, spec.adapter)
        return load_tokenizer(files, replace(spec, tokenizer_settings=overrides))


def _is_only_a_tokenizer(folder: Path) -> bool:
    return not any(
        any(folder.glob(name)) for name in ("config.json", ADAPTER_CONFIG, "*.[gG][gG][uU][fF]")
    )


def _visible(piece: str) -> str:
    """A text must not move the cursor or retitle the window."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in piece)
