"""The `tokenmill` command."""

import argparse
import gc
import importlib
import logging
import os
import signal
import sys
from itertools import pairwise
from typing import NoReturn

from engines.system import console
from engines.system.files import USUAL_CONFIG_FOLDER
from server.monitoring import logs

_SETTINGS = {
    "host": "the server's address (default: 127.0.0.1)",
    "log_format": "text or json (default: text)",
    "port": "the server's port (default: 8000)",
    "engine": "auto, native, onnx, onnx-export or torch (default: auto)",
    "dtype": "auto, stored, q8, q6, q5, q4, fp32, fp16, bf16, or an export's own (default: auto)",
    "device": "auto, cpu, cuda, cuda:N or mps (default: auto)",
    "threads": "threads for each model (default: one for each performance core)",
    "context": "most tokens in a prompt and its reply (default: the model's own)",
    "chat_template": "a Jinja template, or its file (default: the model's own)",
}
_KEY_FLAGS = ("--api-key", "--admin-key")
_ONE_KEY_A_FLAG = (
    "What follows the key is no model that is known here, and is not shown in case it is a key. "
    "Repeat the flag for each key, or name the model before the flags."
)
_MODEL = (
    "a Hugging Face id, a folder, a GGUF file, or a name from Ollama or the config; add '|dtype' "
    "for a variant"
)


def main() -> NoReturn:
    console.use_utf8()
    parser = _parser()
    parsed, extra = parser.parse_known_args()
    arguments, after_keys = vars(parsed), _words_after_keys(sys.argv[1:])
    if extra:
        shown = " ".join(extra)
        parser.error(
            _ONE_KEY_A_FLAG if after_keys & {*extra} else f"unrecognized arguments: {shown}"
        )
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C is no reason for a traceback.
    logs.set_up()

    gc.disable()  # Imports make many objects and no garbage.
    # Imported late, to keep --help quick.
    from tqdm import tqdm
    from tqdm.contrib.logging import logging_redirect_tqdm

    from engines.errors import EngineError
    from server.config.load import load_config
    from server.config.problems import ConfigError

    command = importlib.import_module(f"server.commands.{arguments.pop('command')}")
    gc.freeze()
    gc.enable()
    settings = (*_SETTINGS, "api_keys", "admin_keys")
    flags = {key: value for key in settings if (value := arguments.pop(key, None)) is not None}
    with logging_redirect_tqdm([logging.getLogger("tokenmill")]):  # Lines go above progress bars.
        try:
            config = load_config(arguments.pop("models", ()), flags, arguments.pop("config"))
            if not all(map(config.knows, after_keys & {*config.named, arguments.get("model")})):
                raise ConfigError(_ONE_KEY_A_FLAG)
            command.run(config, **arguments)
        except (ConfigError, EngineError) as error:
            with tqdm.external_write_mode(sys.stderr):
                print(logs.error_line(f"error: {error}"), file=sys.stderr, flush=True)
                _exit(1)
    _exit(0)


def _words_after_keys(words: list[str]) -> set[str]:
    """Each is a model's name or a second key, and so must not be shown until that is known."""
    found, follows_key = set(), False
    for before, word in pairwise(["", *words]):
        if word.startswith("-"):
            follows_key = word.partition("=")[0] in _KEY_FLAGS
        elif follows_key and before not in _KEY_FLAGS:
            found.add(word)
    return found


def _exit(status: int) -> NoReturn:
    sys.stdout.flush()
    # sys.exit would wait for a download or conversion to end. Both are safe to interrupt.
    os._exit(status)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tokenmill", description="An OpenAI-compatible inference server."
    )
    commands = parser.add_subparsers(required=True, dest="command")

    def add(name: str, job: str, *settings: str) -> argparse.ArgumentParser:
        # No abbreviations: a later flag would make today's ambiguous.
        command = commands.add_parser(name, help=job, description=job, allow_abbrev=False)
        command.add_argument(
            "--config", help=f"default: ./config.yaml, else config.yaml in {USUAL_CONFIG_FOLDER}"
        )
        for setting in settings:
            command.add_argument(f"--{setting.replace('_', '-')}", help=_SETTINGS[setting])
        return command

    serve = add("serve", "serve models over HTTP", *_SETTINGS)
    for kind, use in [("api", "any route"), ("admin", "loading and unloading")]:
        serve.add_argument(
            f"--{kind}-key",
            dest=f"{kind}_keys",
            action="append",
            metavar="KEY",
            help=f"a key for {use}; may be repeated",
        )
    pull = add("pull", "download and convert models, and serve them", "engine", "dtype", "device")
    pull.add_argument("--revision", help="a branch, tag or commit (default: main)")
    models = add(
        "models", "list models, their sizes and whether they fit", "engine", "dtype", "context"
    )
    for command in (serve, pull, models):
        command.add_argument(
            "models", nargs="*", metavar="MODEL", help=f"{_MODEL} (default: the config's models)"
        )
    remove = add("rm", "delete what was downloaded and converted for models")
    remove.add_argument("models", nargs="+", metavar="MODEL", help=_MODEL)
    chat = add("chat", "chat with a running server", "host", "port")
    chat.add_argument("model", nargs="?", metavar="MODEL", help="default: the first one served")
    chat.add_argument(
        "--api-key",
        dest="api_keys",
        action="append",
        metavar="KEY",
        help="default: the first in the config",
    )
    chat.add_argument("--url", help="the server, in place of its host and port")
    chat.add_argument("--system", help="a system prompt")
    bench = add("bench", "time a model beside this machine's limits", "threads")
    bench.add_argument("--dtype", help="auto, stored, q8, q6, q5 or q4 (default: auto)")
    bench.add_argument("model", nargs="?", metavar="MODEL", help="default: the config's first")
    tokenize = add("tokenize", "show a text's tokens")
    tokenize.add_argument("text", nargs="?", metavar="TEXT", help="default: standard input")
    tokenize.add_argument("--model", help="a model or a tokenizer file (default: the first model)")
    tokenize.add_argument("--pattern", help="the split pattern, for a tiktoken file")
    return parser
