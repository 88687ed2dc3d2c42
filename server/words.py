"""From a command line to its arguments, where argparse alone would get them wrong."""

import re
from itertools import pairwise
from typing import Any

from server.arguments import make_parser

_KEY_FLAGS = ("--api-key", "--admin-key")
ONE_KEY_A_FLAG = (
    "What follows the key is no model that is known here, and is not shown in case it is a key. "
    "Repeat the flag for each key, or name the model before the flags."
)
_FLAG, _FLAG_WITH_VALUE = re.compile(r"-\S+"), re.compile(r"--[a-z][\w-]*=")
_PLAIN = "\0"  # No word of a command line can hold it.


def parse(words: list[str]) -> dict[str, Any]:
    """A prompt's words may stand on either side of flags. After `--`, none is a flag."""
    if words[:1] == ["run"] and "--" in words:
        end = words.index("--")
        words = [*words[:end], *(_PLAIN + word for word in words[end + 1 :])]
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    parser = make_parser()
    parsed, extra = parser.parse_known_args(words)
    arguments = vars(parsed)
    if "prompt" in arguments:
        prompt = [*arguments["prompt"], *extra]
        arguments["model"], *arguments["prompt"] = (
            word.removeprefix(_PLAIN) for word in (arguments["model"], *prompt)
        )
        # argparse takes a mistyped flag for a word if its value has a space.
        extra = [*filter(_FLAG.fullmatch, extra)] or [*filter(_FLAG_WITH_VALUE.match, prompt)]
    if extra:
        may_hold_key = words_after_keys(words) & {*extra}
        parser.error(
            ONE_KEY_A_FLAG if may_hold_key else f"unrecognized arguments: {' '.join(extra)}"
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
