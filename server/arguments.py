"""The commands and flags of `tokenmill`, and how a command line is read."""

import argparse
import math
import re
from itertools import pairwise
from pathlib import Path
from typing import Any

from engines.system.files import USUAL_CONFIG_FOLDER

SETTINGS = {
    "host": "the server's address (default: 127.0.0.1)",
    "log_format": "text or json (default: text)",
    "port": "the server's port (default: 8000)",
    "engine": "auto, native, onnx, onnx-export or torch (default: auto)",
    "dtype": "auto, stored, q8, q6 to q3, fp32, fp16, bf16, or an export's own (default: auto)",
    "device": "auto, cpu, cuda, cuda:N or mps (default: auto)",
    "threads": "threads for each model (default: one for each performance core)",
    "context": "most tokens in a prompt and its reply (default: the model's own)",
    "chat_template": "a Jinja template, or its file (default: the model's own)",
}
HOW_IT_RUNS = ("engine", "dtype", "device", "threads", "context")
AGENTS = ("claude", "codex", "opencode", "aider")
_MODEL = (
    "a Hugging Face id, a folder, a GGUF file, or a name from Ollama or the config; add '|dtype' "
    "for another dtype"
)
_KEY_FLAGS = ("--api-key", "--admin-key")
ONE_KEY_A_FLAG = (
    "What follows the key is no model that is known here, and is not shown in case it is a key. "
    "Repeat the flag for each key, or name the model before the flags."
)
_FLAG, _FLAG_WITH_VALUE = re.compile(r"-\S+"), re.compile(r"--[a-z][\w-]*=")
_PLAIN = "\0"  # No word of a command line can hold it.


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version  # Too slow for every other start.

        print(f"tokenmill {version('tokenmill')}")
        parser.exit()


def number(text: str) -> float:
    """argparse shows this function's name."""
    if not math.isfinite(value := float(text)):
        raise ValueError(text)
    return value


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tokenmill", description="An OpenAI-compatible inference server."
    )
    parser.add_argument(
        "--version",
        action=_Version,
        nargs=0,
        default=argparse.SUPPRESS,
        help="show the version and exit",
    )
    commands = parser.add_subparsers(required=True, dest="command")

    def add(name: str, job: str, *settings: str, alias: str = "") -> argparse.ArgumentParser:
        # No abbreviations: a later flag would make today's ambiguous.
        command = commands.add_parser(
            name, aliases=alias.split(), help=job, description=job, allow_abbrev=False
        )
        command.set_defaults(command=name)
        command.add_argument(
            "--config", help=f"default: ./config.yaml, else config.yaml in {USUAL_CONFIG_FOLDER}"
        )
        for setting in settings:
            command.add_argument(f"--{setting.replace('_', '-')}", help=SETTINGS[setting])
        return command

    run = add("run", "chat with a model, or get one reply", *HOW_IT_RUNS, "host", "port")
    _add_run_arguments(run)
    serve = add("serve", "serve models over HTTP", *SETTINGS)
    for kind, use in [("api", "any route"), ("admin", "loading and unloading")]:
        _add_key_flag(serve, kind, f"a key for {use}; may be repeated")
    pull = add("pull", "download and convert models, and serve them", "engine", "dtype", "device")
    pull.add_argument("--revision", help="a branch, tag or commit (default: main)")
    pull.add_argument(
        "--discard-download",
        dest="discards",
        action="store_true",
        help="then keep only the conversion",
    )
    models = add(
        "models", "show how models would run, and whether they fit", "engine", "dtype", "context"
    )
    for command in (serve, pull, models):
        command.add_argument(
            "models", nargs="*", metavar="MODEL", help=f"{_MODEL} (default: the config's models)"
        )
    add("list", "list the models on this machine, and the disk that they take", alias="ls")
    show = add("show", "print a model's settings, abilities and template")
    show.add_argument("model", metavar="MODEL", help=_MODEL)
    show.add_argument("--template", action="store_true", help="print only its chat template")
    remove = add("rm", "delete what was downloaded and converted for models", "host", "port")
    remove.add_argument("models", nargs="+", metavar="MODEL", help=_MODEL)
    remove.add_argument(
        "-y", "--yes", action="store_true", help="also delete other programs' downloads, unasked"
    )
    ps = add("ps", "list the models that a running server has in memory", "host", "port")
    stop = add("stop", "unload models from a running server", "host", "port")
    stop.add_argument("names", nargs="+", metavar="MODEL", help="as `tokenmill ps` shows it")
    chat = add("chat", "chat with a running server", "host", "port")
    chat.add_argument("model", nargs="?", metavar="MODEL", help="default: the first one served")
    launch = add("launch", "start a coding agent against a running server", "host", "port")
    launch.add_argument("agent", choices=AGENTS, help="its own arguments follow --")
    launch.add_argument("--model", help="default: the first one served that can chat")
    for command in (run, remove, ps, stop, chat, launch):
        use = "for the server (default: a configured one, if the server is your own)"
        _add_key_flag(command, "api", use)
    for command in (run, ps, stop, chat, launch):
        command.add_argument("--url", help="the server, in place of its host and port")
    for command in (run, chat):
        command.add_argument("--system", metavar="TEXT", help="a system prompt")
        command.add_argument("--no-history", action="store_true", help="save nothing that is typed")
    _add_batch_arguments(
        add("batch", "answer a table or a file of requests, with no server", *HOW_IT_RUNS)
    )
    _add_transcribe_arguments(add("transcribe", "write down what recordings say", "threads"))
    bench = add("bench", "time a model beside this machine's limits", "threads")
    bench.add_argument("--dtype", help="auto, stored, q8, q6, q5, q4 or q3 (default: auto)")
    bench.add_argument("model", nargs="?", metavar="MODEL", help="default: the config's first")
    check = add("check", "try a model, and report any fault", *HOW_IT_RUNS, "chat_template")
    check.add_argument("model", metavar="MODEL", help=_MODEL)
    check.add_argument(
        "--text", type=Path, metavar="FILE", help="to measure accuracy on (default: bundled texts)"
    )
    tokenize = add("tokenize", "show a text's tokens")
    tokenize.add_argument("text", nargs="?", metavar="TEXT", help="default: standard input")
    tokenize.add_argument("--model", help="a model or a tokenizer file (default: the first model)")
    tokenize.add_argument("--pattern", help="the split pattern, for a tiktoken file")
    job = "print the script that makes Tab complete commands, flags and models"
    completion = commands.add_parser("completion", help=job, description=job)
    completion.add_argument("shell", choices=["bash", "zsh", "fish", "powershell"])
    return parser


def _add_key_flag(command: argparse.ArgumentParser, kind: str, use: str) -> None:
    flag, setting = f"--{kind}-key", f"{kind}_keys"
    command.add_argument(flag, dest=setting, action="append", metavar="KEY", help=use)


def _add_run_arguments(run: argparse.ArgumentParser) -> None:
    run.add_argument("model", metavar="MODEL", help=_MODEL)
    run.add_argument(
        "prompt",
        nargs="*",
        default=[],
        metavar="PROMPT",
        help="any piped input follows it (default: a chat, in a terminal)",
    )
    for flag, what in [("image", "shown"), ("file", "a PDF or a text file, sent")]:
        run.add_argument(
            f"--{flag}",
            dest=f"{flag}s",
            action="append",
            default=[],
            metavar="FILE",
            help=f"{what} with the first message; may be repeated",
        )
    _add_reply_arguments(run)
    run.add_argument("--local", action="store_true", help="in this process, even if a server runs")


def _add_reply_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--schema", metavar="JSON|FILE", help="a JSON schema that replies keep to")
    add("--max-tokens", type=int, metavar="N", help="in a reply (default: no limit)")
    add("--temperature", type=number, metavar="T", help="default: the model's own")
    add("--seed", type=int, metavar="N", help="the same one gives the same reply")


def _add_batch_arguments(batch: argparse.ArgumentParser) -> None:
    add = batch.add_argument
    add(
        "source",
        type=Path,
        metavar="IN",
        help="CSV, TSV or JSONL with --prompt; else in OpenAI's batch format",
    )
    add("target", type=Path, metavar="OUT", help="the results; a run that was stopped goes on")
    add("--model", help="in place of each line's own; downloaded if need be")
    add("--prompt", metavar="TEXT", help="what is asked of each row, with {column} for its cells")
    add("--labels", metavar="A,B,C", help="picks one for each row, with its probability")
    add("--system", metavar="TEXT", help="a system prompt")
    _add_reply_arguments(batch)
    add("--separator", metavar="CHAR", help="of a CSV file (default: found from its header)")
    add("--encoding", metavar="NAME", help="of a CSV file, such as cp1252 (default: utf-8)")
    add("--header-line", type=int, metavar="N", help="default: the first with the prompt's columns")


def _add_transcribe_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "files", nargs="+", type=Path, metavar="FILE", help="sound or video; - is standard input"
    )
    command.add_argument(
        "--model", help="a Whisper (default: the first that is served, else openai/whisper-small)"
    )
    command.add_argument("--language", help="a code such as en or de (default: it is detected)")
    command.add_argument("--prompt", metavar="TEXT", help="names and spellings to expect")
    command.add_argument("--translate", action="store_true", help="into English")
    command.add_argument(
        "--format",
        dest="kind",
        choices=["text", "srt", "vtt", "json"],
        default="text",
        help="json has the times of segments and words (default: text)",
    )
    command.add_argument(
        "--output-dir",
        type=Path,
        metavar="FOLDER",
        help="for a file for each recording (default: standard output)",
    )


def parse(words: list[str]) -> dict[str, Any]:
    """A prompt's words may stand on either side of flags. After `--`, none is a flag."""
    if words[:1] == ["run"] and "--" in words:
        end = words.index("--")
        words = [*words[:end], *(_PLAIN + word for word in words[end + 1 :])]
    agents_words: list[str] = []
    if words[:1] == ["launch"] and "--" in words:
        end = words.index("--")
        words, agents_words = words[:end], words[end + 1 :]
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    parser = make_parser()
    parsed, extra = parser.parse_known_args(words)
    arguments = vars(parsed)
    if arguments["command"] == "run":
        prompt = [*arguments["prompt"], *extra]
        arguments["model"], *arguments["prompt"] = (
            word.removeprefix(_PLAIN) for word in (arguments["model"], *prompt)
        )
        # argparse takes a mistyped flag for a word if its value has a space.
        extra = [*filter(_FLAG.fullmatch, extra)] or [*filter(_FLAG_WITH_VALUE.match, prompt)]
    advice = ""
    if arguments["command"] == "launch":
        arguments["words"], advice = agents_words, ". Put the agent's own arguments after --"
    if extra:
        may_hold_key = words_after_keys(words) & {*extra}
        parser.error(
            ONE_KEY_A_FLAG if may_hold_key else f"unrecognized arguments: {' '.join(extra)}{advice}"
        )
    return arguments


def words_after_keys(words: list[str]) -> set[str]:
    """Each is a model's name or a second key, and so must not be shown until that is known."""
    found, follows_key = set(), False
    for before, word in pairwise(["", *words]):
        if word.startswith("-"):
            follows_key = word.partition("=")[0] in _KEY_FLAGS
        elif follows_key and before not in _KEY_FLAGS:
            found.add(word)
    return found
