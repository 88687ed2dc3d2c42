"""Writes down what recordings say, in this process."""

import asyncio
import json
import logging
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

from engines.errors import RequestError, WrongTaskError
from engines.files.progress import Meter
from engines.registry.registry import Registry
from engines.system.memory import use_one_heap
from server.apis.openai.audio.transcriptions import verbose
from server.client.local import LocalClient
from server.config.problems import ConfigError
from server.config.specs import Config
from server.core.context import USUAL_TRANSCRIBER
from server.core.transcript import Transcript
from server.core.validation import Json
from server.terminal.output import aside, harmless

logger = logging.getLogger("tokenmill")

Kind = Literal["text", "srt", "vtt", "json"]


def run(
    config: Config,
    files: list[Path],
    model: str | None,
    language: str | None,
    prompt: str | None,
    translate: bool,
    kind: Kind,
    output_dir: Path | None,
) -> None:
    logger.setLevel(logging.WARNING)
    use_one_heap()
    targets, failed = _targets(files, kind, output_dir), 0
    body = {
        "language": language,
        "prompt": prompt,
        "timestamp_granularities": ["word"] * (kind == "json"),
    }
    with LocalClient(config, model or asyncio.run(_usual_model(config))) as client:
        for file, target in zip(files, targets, strict=True):
            if target and target.exists():
                aside(f"Skipped {file}, since {target} exists")
                continue
            try:
                transcript = _transcript(client, file, body, translates=translate)
            except WrongTaskError as error:
                raise ConfigError(f"{error.problem} Give --model a Whisper.") from None
            except (RequestError, OSError) as error:
                if isinstance(error, RequestError) and error.field != "file":
                    raise
                failed += 1
                logger.error(
                    "%s: %s",
                    file,
                    getattr(error, "strerror", str(error).removeprefix("Invalid 'file': ")),
                )
                continue
            written = _written(transcript, kind, file, translates=translate)
            if target:
                target.write_text(written, "utf-8")
                aside(f"Wrote {target}")
            else:
                heading = f"==> {file} <==\n" * (len(files) > 1 and kind == "text")
                print(harmless(heading + written), end="", flush=True)
    if failed:
        raise ConfigError(f"{failed} of {len(files)} could not be transcribed.")


def _targets(files: Sequence[Path], kind: Kind, folder: Path | None) -> Sequence[Path | None]:
    if not folder:
        if files[1:] and kind in ("srt", "vtt"):
            raise ConfigError(f"Each recording needs its own {kind} file. Give --output-dir.")
        return [None] * len(files)
    targets = [folder / f"{file.stem}.{'txt' if kind == 'text' else kind}" for file in files]
    if shared := [target for target, count in Counter(targets).items() if count > 1]:
        raise ConfigError(f"Two recordings would both be written to {shared[0]}. Rename one.")
    folder.mkdir(parents=True, exist_ok=True)
    return targets


async def _usual_model(config: Config) -> str:
    served = Registry(config.catalog(), config.memory()).names_for("transcription")
    return await anext(served, USUAL_TRANSCRIBER)


def _transcript(client: LocalClient, path: Path, body: Json, *, translates: bool) -> Transcript:
    meters: list[Meter] = []

    def show(done: float, seconds: float) -> None:
        if not meters:
            label, is_hidden = harmless(path.name), not sys.stderr.isatty() and seconds < 60
            meters.append(
                stack.enter_context(Meter(label, round(seconds), unit="s", is_hidden=is_hidden))
            )
        meters[0].update(min(round(done), round(seconds)) - meters[0].n)

    def warn(loss: str) -> None:
        logger.warning("%s: %s", path, loss)

    with ExitStack() as stack, sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
        return client.transcribe(file, body, warn, show, translates=translates)


def _written(transcript: Transcript, kind: Kind, file: Path, *, translates: bool) -> str:
    if kind != "json":
        return transcript.written(kind)
    return json.dumps({"file": str(file)} | verbose(transcript, translates=translates)) + "\n"
