"""The `tokenmill` command."""

import gc
import importlib
import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from typing import NoReturn

from engines.system import console
from server.arguments import HOW_IT_RUNS, ONE_KEY_A_FLAG, SETTINGS, parse, words_after_keys
from server.monitoring import logs
from server.terminal.output import harmless

_BROKEN_PIPE = 141
_CLIENTS = ("chat", "launch", "list", "ps", "run", "stop")
_STILL_RUNS = " A server that is running keeps its old settings."


def main() -> NoReturn:
    console.use_utf8()
    console.allow_colours()
    if "_ARGCOMPLETE" in os.environ:  # A shell asks what could follow.
        from server.completion import complete

        complete()
    arguments = parse(sys.argv[1:])
    if arguments["command"] == "completion":  # Each new shell runs it, in any folder.
        from server.completion import script_for

        print(script_for(arguments["shell"]))
        _exit(0)
    if arguments["command"] == "launch":  # Before we set variables for our own libraries.
        arguments["environment"] = dict(os.environ)
    after_keys = words_after_keys(sys.argv[1:]) & {*arguments.get("models", ())}
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C is no reason for a traceback.
    logs.set_up()

    gc.disable()  # Imports make many objects and no garbage.
    # Imported late, to keep --help quick.
    from tqdm import tqdm
    from tqdm.contrib.logging import logging_redirect_tqdm

    from engines.errors import EngineError, RequestError
    from server.config.load import load_config
    from server.config.problems import ConfigError

    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which `_exit` would leak.
    command = importlib.import_module(f"server.commands.{(name := arguments.pop('command'))}")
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
            if not all(map(config.knows, after_keys)):
                raise ConfigError(ONE_KEY_A_FLAG)
            command.run(config, **arguments)
        except BrokenPipeError:  # As under `| head`.
            os._exit(_BROKEN_PIPE)
        except (ConfigError, EngineError, RequestError, OSError, UnicodeError) as error:
            hint = config.hint_for(error) if config else _STILL_RUNS * (name in _CLIENTS)
            with tqdm.external_write_mode(sys.stderr):
                print(
                    logs.error_line(harmless(f"error: {error}{hint}")), file=sys.stderr, flush=True
                )
                _exit(1)
        except KeyboardInterrupt:
            _exit(128 + signal.SIGINT)
    _exit(0)


def _exit(status: int) -> NoReturn:
    with suppress(OSError):
        sys.stdout.flush()
    # sys.exit would wait for a download or conversion to end. Both are safe to interrupt.
    os._exit(status)
