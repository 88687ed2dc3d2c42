"""Tab completion, by argcomplete. A shell runs it at each Tab, so it imports only what it needs."""

import argparse
import glob
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

import argcomplete
from argcomplete.completers import BaseCompleter
from argcomplete.shell_integration import shellcode

from server.arguments import make_parser

_MODELS = ("model", "models", "names")
_FILES = ("config", "chat_template", "schema", "images", "files")
_ONLY_SERVED = ("chat", "launch", "stop")


def script_for(shell: str) -> str:
    # Without its defaults, since bash would offer files for a port or a key.
    return shellcode(["tokenmill"], use_defaults=False, shell=shell)


def complete() -> None:
    """Answers the shell, and ends the process."""
    argcomplete.autocomplete(
        make_parser(), always_complete_options=False, default_completer=_Values()
    )


class _Values(BaseCompleter):
    """For any argument whose choices the parser does not list."""

    def __call__(
        self, *, prefix: str, action: argparse.Action, parsed_args: argparse.Namespace, **_: Any
    ) -> Iterable[str]:
        if action.dest in _MODELS:
            # A bare Tab would bury the names among the folder's files.
            takes_path = prefix and parsed_args.command not in _ONLY_SERVED
            names = _known_models(parsed_args.config)
            ownerless = [name.rpartition("/")[2] for name in names] if prefix else []
            return [*dict.fromkeys(names + ownerless), *(_paths(prefix) if takes_path else ())]
        if action.type is Path or action.dest in _FILES:
            return _paths(prefix, only_folders=action.metavar == "FOLDER")
        return _setting_values(action.dest)


def _known_models(config_file: str | None) -> list[str]:
    from server.config.load import load_config
    from server.config.problems import ConfigError

    with suppress(ConfigError, OSError):  # The command itself will say what is wrong.
        config = load_config(file=config_file)
        return sorted({*config.names(), *config.converted_repos()} - {"*"})
    return []


def _paths(prefix: str, *, only_folders: bool = False) -> list[str]:
    """argcomplete's own would need bash, even in another shell."""
    typed_folder = prefix.removesuffix(os.path.basename(prefix))  # noqa: PTH119  Path drops a last /.
    pattern = glob.escape(os.path.expanduser(prefix)) + "*"  # noqa: PTH111
    found = sorted(map(Path, glob.glob(pattern)))  # noqa: PTH207  It leaves hidden files out.
    return [
        typed_folder + path.name + "/" * path.is_dir()
        for path in found
        if path.is_dir() or not only_folders
    ]


def _setting_values(setting: str) -> Iterable[str]:
    if setting in ("engine", "dtype"):
        from engines.options import Dtype, EngineName

        return get_args(EngineName if setting == "engine" else Dtype)
    listed = {"device": ("auto", "cpu", "cuda", "mps"), "log_format": ("text", "json")}
    return listed.get(setting, ())
