"""Shows a model's load, how far a prompt is read, and a reply as it is written."""

import math
import shutil
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from itertools import groupby

from engines.errors import RequestError
from engines.files.progress import Meter
from server.client.bodies import ChatStream
from server.client.remote import Server
from server.core.validation import Json
from server.terminal.output import aside, harmless

_NOTICED_MS, _LINE_MS = 1000, 10_000


def show_load(server: Server, model: str) -> None:
    events = (e for e in server.events("/v1/models/load", {"model": model}) if e.get("file"))
    try:
        for (stage, file), steps in groupby(events, lambda event: (event["stage"], event["file"])):
            first = next(later := iter(steps))
            label = harmless(f"{stage.capitalize()} {file}")
            with Meter(label, first["total"], first["loaded"]) as meter:
                for step in later:
                    meter.update(step["loaded"] - meter.n)
    except RequestError as error:
        if error.code != "admin_key_required":  # The first message loads it, with nothing shown.
            raise


def show_notices(server: Server) -> None:
    """Of a config file that says something else than is in force."""
    for notice in server.get("/v1/models").get("notices", ()):
        aside(f"{server.url}: {notice}")


@dataclass
class Shown:
    text: str = ""
    is_cut: bool = False
    is_stopped: bool = False


def show_reply(stream: ChatStream, body: Json, *, is_exact: bool = False) -> Shown:
    """Ctrl-C stops it. With `is_exact`, a pipe gets even control characters."""
    shown, clock, is_watched = Shown(), _Clock(), sys.stdout.isatty()
    is_thinking, dropped, usage = False, 0, None
    body = body | {"truncation": "auto", "stream_options": {"include_usage": True}}
    body["return_progress"] = True
    try:
        with closing(stream(body, _tell_of_loss)) as events, closing(_ReadingLine()) as line:
            for event in events:
                dropped, usage = event.get("dropped_messages", 0), event["usage"]
                if progress := event.get("prompt_progress"):
                    line.show(progress)
                for choice in event["choices"]:
                    shown.is_cut = choice["finish_reason"] == "length"
                    if thought := choice["delta"].get("reasoning_content"):
                        clock.tick()
                        is_thinking = True
                        aside(thought, end="")
                    if text := choice["delta"].get("content"):
                        clock.tick()
                        if is_thinking and not shown.text:
                            print("\n", file=sys.stderr, flush=True)
                        shown.text += text
                        kept = text if is_exact and not is_watched else harmless(text)
                        print(kept, end="", flush=True)
    except KeyboardInterrupt:
        shown.is_stopped = True
    except RequestError:
        if shown.text:
            print(flush=True)
        raise
    print(end="" if shown.text.endswith("\n") and not shown.is_stopped else "\n", flush=True)
    if dropped:
        aside(f"[{dropped} old messages no longer fit]")
    if shown.is_cut:
        aside(f"[cut off: {'--max-tokens or ' * ('max_tokens' in body)}the context is used up]")
    if shown.is_stopped:
        aside("[stopped]")
    elif usage and is_watched:
        aside(clock.speed(usage["completion_tokens"]))
    return shown


def how_far(progress: Json) -> str:
    words = f"{progress['processed']:,} of {progress['total']:,} tokens"
    if progress["time_left_ms"] is None:
        return words
    seconds = math.ceil(progress["time_left_ms"] / 1000)
    return f"{words}, {f'{seconds} s' if seconds < 120 else f'{round(seconds / 60)} min'} left"


class _ReadingLine:
    """A terminal has one, which goes before the reply. Elsewhere there is one now and then."""

    def __init__(self) -> None:
        self._is_watched = sys.stderr.isatty()
        self._width, self._next_ms = 0, _LINE_MS

    def show(self, progress: Json) -> None:
        text = f"Reading the prompt: {how_far(progress)}"
        if progress["processed"] == progress["total"]:
            self.close()
        elif not self._is_watched:
            if progress["time_ms"] >= self._next_ms:
                self._next_ms = progress["time_ms"] + _LINE_MS
                aside(text)
        elif progress["time_ms"] + (progress["time_left_ms"] or 0) >= _NOTICED_MS:
            self._draw(text[: shutil.get_terminal_size().columns - 1])

    def close(self) -> None:
        if self._width:
            self._draw("")

    def _draw(self, text: str) -> None:
        aside(text.ljust(self._width), end="\r")
        self._width = len(text)


@cache  # Each turn of a chat has the same.
def _tell_of_loss(names: str) -> None:
    aside(f"[loosened or left out: {names}]")


class _Clock:
    def __init__(self) -> None:
        self._asked = time.perf_counter()
        self._first: float | None = None

    def tick(self) -> None:
        self._first = self._first or time.perf_counter()

    def speed(self, tokens: int) -> str:
        now = time.perf_counter()
        first = self._first or now
        # The first token's time is the prompt's.
        rate = (
            f", {(tokens - 1) / (now - first):.1f} tokens/s" if tokens > 1 and now > first else ""
        )
        return (
            f"[{tokens} token{'s' * (tokens != 1)}{rate}, first after {first - self._asked:.2f} s]"
        )
