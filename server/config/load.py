"""Finds the settings and merges them: flags beat the environment, which beats the file."""

import logging
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from engines.options import PrefixFolder
from engines.system.files import cache_folder, config_folder, data_folder, with_room
from server.config.problems import ConfigError, check_backslashes, describe, nearest
from server.config.schema import Settings
from server.config.specs import Config

logger = logging.getLogger("tokenmill")

_VARIABLES = {
    f"TOKENMILL_{key.upper()}": key
    for key in Settings.model_fields
    if key not in ("models", "version")
}
# Were these only warned of, a slip would leave the server open.
_VARIABLES |= {"TOKENMILL_API_KEY": "api_keys", "TOKENMILL_ADMIN_KEY": "admin_keys"}
_CONFIG_VARIABLE = "TOKENMILL_CONFIG"
_HERE = Path("config.yaml")


def load_config(
    models: Sequence[str] = (),
    flags: Mapping[str, Any] = {},
    file: str | None = None,
    *,
    from_command: bool = True,
) -> Config:
    """`models`, `flags` and `file` are what the command line gave, or else the library."""
    # In the folder of a program that uses the library, a config.yaml is that program's.
    path = _find_file(named := file or os.environ.get(_CONFIG_VARIABLE), looks_here=from_command)
    try:
        from_file = _read_file(path) if path else {}
    except ConfigError as error:
        if named or path != _HERE:
            raise
        remedy = f"If that file is another program's, give --config FILE, or --config {os.devnull}."
        raise ConfigError(f"{error} {remedy}") from error
    overrides = _read_environment() | _checked(
        flags,
        lambda key: f"--{key.replace('_', '-').replace('-keys', '-key')}" if from_command else key,
    )
    return _merged(from_file, overrides, path, models, tuple(flags))


def read_again(config: Config) -> Config:
    """With the same flags and variables. A server that began with no file may have one now."""
    path = config.file or _find_file(None, looks_here=True)
    from_file = _read_file(path) if path else {}
    return _merged(from_file, config.overrides, path, config.named, config.flags)


def file_stamps(config: Config) -> dict[Path, object]:
    """They change whenever `read_again` may give something else. A pipe is read only once."""
    if config.file and config.file.exists() and not config.file.is_file():
        return {}
    paths = [config.file] if config.file else _usual_files(looks_here=True)
    return {path: _stamp(path) for path in (*paths, *config.template_files())}


def _stamp(path: Path) -> object:
    with suppress(OSError):
        stat = path.stat()
        return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    return None


def _merged(
    from_file: Mapping[str, Any],
    overrides: Mapping[str, Any],
    path: Path | None,
    models: Sequence[str],
    flags: Collection[str],
) -> Config:
    settings = Settings.model_construct(**{**from_file, **overrides})

    def folder(key: str, written: Path) -> Path:
        check_backslashes(str(written))
        base = path.parent if path and key not in overrides else Path()
        return with_room((base / written.expanduser()).absolute())

    cache_dir = folder("cache_dir", settings.cache_dir or cache_folder())
    data_dir = folder("data_dir", settings.data_dir or data_folder())
    place, size = settings.prefix_cache_dir, settings.prefix_cache_size
    if bool(place) != bool(size):
        raise ConfigError(
            "prefix_cache_dir and prefix_cache_size go together. Set both, to a folder and a size "
            "such as 10GB, or neither."
        )
    prefixes = PrefixFolder(folder("prefix_cache_dir", place), size) if place and size else None
    return Config(
        settings, overrides, path, cache_dir, data_dir, models, prefixes, flags, from_file
    )


def _find_file(named: str | None, *, looks_here: bool) -> Path | None:
    if named:
        return Path(named).expanduser()
    return next(filter(Path.is_file, _usual_files(looks_here=looks_here)), None)


def _usual_files(*, looks_here: bool) -> list[Path]:
    return [_HERE] * looks_here + [config_folder() / "config.yaml"]


def _read_file(path: Path) -> dict[str, Any]:
    try:
        content = YAML(typ="safe", pure=True).load(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except MarkedYAMLError as error:
        problem = error.problem.replace("character '\\t'", "a tab (indent with spaces)")
        # These would quote a value, which may be a key.
        problem = problem.partition(" with value ")[0]
        if "alias" in problem or " tag" in problem:
            problem = "a value that starts with * or ! must be in 'single quotes'"
        if "character '%'" in problem:
            problem += ". Variables are not expanded: write the path out, or begin it with ~"
        if "flow" in (error.context or "") or "escape" in problem or "unhashable" in problem:
            problem += ". Put a template, a pattern or a path with backslashes in 'single quotes'"
        raise ConfigError(f"{path}, line {error.problem_mark.line + 1}: {problem}.") from error
    except ReaderError as error:
        line = path.read_bytes().count(b"\n", 0, error.position) + 1
        problem = "it is not plain text in UTF-8. Save the file in that encoding"
        raise ConfigError(f"{path}, line {line}: {problem}.") from error
    except (YAMLError, ValueError) as error:
        raise ConfigError(f"{path} is not YAML in UTF-8: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict | None):
        raise ConfigError(f"{path} must hold `key: value` lines, with a space after the colon.")
    try:
        return _checked(content or {}, str)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from error


def _read_environment() -> dict[str, Any]:
    for name in sorted(os.environ.keys() - {*_VARIABLES, _CONFIG_VARIABLE}):
        # Not an error: other tools set variables too, as Kubernetes does for each service.
        if name.startswith("TOKENMILL_"):
            closest = nearest(name, map(str.lower, [*_VARIABLES, _CONFIG_VARIABLE])).upper()
            logger.warning("Ignoring %s. The nearest valid variable is %s.", name, closest)
    stated: dict[str, Any] = {}
    for name, key in _VARIABLES.items():
        if key.endswith("_keys") and name in os.environ:  # Even if it is empty.
            stated.setdefault(key, []).append(os.environ[name])
        elif os.environ.get(name):
            stated[key] = os.environ[name]
    return _checked(stated, lambda key: f"TOKENMILL_{key.upper()}")


def _checked(values: Mapping[str, Any], spell: Callable[[str], str]) -> dict[str, Any]:
    """One source's settings, validated apart from the others so that errors can name it."""
    try:
        return Settings.model_validate(dict(values)).stated()
    except ValidationError as error:
        first = error.errors()[0]
        raise ConfigError(describe(first, spell(".".join(map(str, first["loc"]))))) from error
