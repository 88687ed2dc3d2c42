"""The `tokenmill` command."""

import argparse
import logging
import os
import signal
import sys
from typing import NoReturn

_FLAGS = {
    "host": "address to listen on (default: 127.0.0.1)",
    "port": "port to listen on; 0 picks a free one (default: 8000)",
    "engine": "auto or onnx (default: auto)",
    "dtype": "auto, q8, q4 or fp32 (default: auto, which is q8)",
    "threads": "threads for each model (default: one for each physical core)",
    "context": "most tokens in a prompt and its reply (default: the model's own)",
}


def main() -> NoReturn:
    arguments = _parser().parse_args()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C is no reason for a traceback.
    _set_up_output()

    # Imported late, to keep --help quick.
    from engines.errors import EngineError
    from server.config.load import load_config
    from server.config.problems import ConfigError
    from server.serve import serve

    flags = {key: value for key in _FLAGS if (value := getattr(arguments, key)) is not None}
    try:
        serve(load_config(arguments.models, flags, arguments.config))
    except (ConfigError, EngineError) as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        os._exit(1)
    # sys.exit would wait for a download or conversion to end. Both are safe to interrupt.
    os._exit(0)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tokenmill", description="An OpenAI-compatible inference server."
    )
    # No abbreviations: a later flag would make today's ambiguous.
    serve = parser.add_subparsers(required=True, dest="command").add_parser(
        "serve", help="serve models over HTTP", allow_abbrev=False
    )
    serve.add_argument(
        "models",
        nargs="*",
        metavar="MODEL",
        help="a Hugging Face id, a folder or a name from the config (default: the config's models)",
    )
    serve.add_argument(
        "--config", help="default: ./config.yaml, else ~/.config/tokenmill/config.yaml"
    )
    for flag, description in _FLAGS.items():
        serve.add_argument(f"--{flag}", help=description)
    return parser


def _set_up_output() -> None:
    logger = logging.getLogger("tokenmill")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # It warns that torch is missing.
