"""The `tokenmill` command."""

import gc
import importlib
import logging
import os
import re
import signal
import sys
from contextlib import suppress
from itertools import pairwise
from typing import NoReturn

from engines.system import console
from server.arguments import HOW_IT_RUNS, SETTINGS, make_parser
from server.monitoring import logs
from server.terminal.output import harmless

_BROKEN_PIPE = 141
_KEY_FLAGS = ("--api-key", "--admin-key")
_ONE_KEY_A_FLAG = (
    "What follows the key is no model that is known here, and is not shown in case it is a key. "
    "Repeat the flag for each key, or name the model before the flags."
)


def main() -> NoReturn:
    console.use_utf8()
    console.allow_colours()
    parser = make_parser()
    parsed, extra = parser.parse_known_args()
    arguments, after_keys = vars(parsed), _words_after_keys(sys.argv[1:])
    if "prompt" in arguments and not any(re.fullmatch(r"-\S+", word) for word in extra):
        arguments["prompt"] += extra  # argparse takes no more of these after a flag.
    elif extra:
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
    from server.client.errors import RefusedError
    from server.config.load import load_config
    from server.config.problems import ConfigError

    command = importlib.import_module(f"server.commands.{arguments.pop('command')}")
    gc.freeze()
    gc.enable()
    settings = (*SETTINGS, "api_keys", "admin_keys")
    flags = {key: value for key in settings if (value := arguments.pop(key, None)) is not None}
    if "local" in arguments:  # A server would not heed these flags.
        arguments["local"] |= any(map(flags.get, HOW_IT_RUNS))
    with logging_redirect_tqdm([logging.getLogger("tokenmill")]):  # Lines go above progress bars.
        config = None
        try:
            config = load_config(arguments.pop("models", ()), flags, arguments.pop("config"))
            if not all(map(config.knows, after_keys & {*config.named, arguments.get("model")})):
                raise ConfigError(_ONE_KEY_A_FLAG)
            command.run(config, **arguments)
        except (ConfigError, EngineError, RefusedError) as error:
            hint = config.hint_for(error) if config else ""
            with tqdm.external_write_mode(sys.stderr):
                print(
                    logs.error_line(harmless(f"error: {error}{hint}")), file=sys.stderr, flush=True
                )
                _exit(1)
        except KeyboardInterrupt:
            _exit(128 + signal.SIGINT)
        except BrokenPipeError:  # As under `| head`.
            os._exit(_BROKEN_PIPE)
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
    with suppress(BrokenPipeError):
        sys.stdout.flush()
    # sys.exit would wait for a download or conversion to end. Both are safe to interrupt.
    os._exit(status)
