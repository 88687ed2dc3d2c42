"""Word error rates and times on real speech, beside peers that take turns with us.

python -m benchmarks.transcription short|long|clip|spoken|pauses PEER...

A peer is URL#MODEL for a server with OpenAI's route, `faster-whisper:FOLDER` or
`transformers:MODEL`. All decode greedily, in English and with timestamps.
"""

import argparse
import io
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count, pairwise
from pathlib import Path
from statistics import median
from typing import TypeAlias

import httpx

from benchmarks.prose import topics
from benchmarks.recordings import Clip, clips_under, error_rate, joined
from engines.audio.decoding import RATE
from engines.system.cores import default_threads

Peer: TypeAlias = Callable[[Clip, bytes], str]
"""It is given the clip, and that as a file."""

_CLIP_SECONDS, _SPOKEN_SENTENCES, _BATCH = 5, 20, 8
_PARAGRAPHS = 50  # About 3,000 tokens.


def _server(address: str) -> Peer:
    url, _, model = address.partition("#")
    http = httpx.Client(base_url=url, timeout=None, trust_env=False)

    def hear(_: Clip, file: bytes) -> str:
        fields = {"model": model, "language": "en"}
        response = http.post("/v1/audio/transcriptions", files={"file": file}, data=fields)
        return str(response.raise_for_status().json()["text"])

    return hear


def _faster_whisper(folder: str) -> Peer:
    """In this process, at int8. Batches serve only a recording of several windows."""
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    model = WhisperModel(folder, "cpu", compute_type="int8", cpu_threads=default_threads())
    options = {"language": "en", "beam_size": 1, "best_of": 1, "without_timestamps": False}

    def hear(clip: Clip, file: bytes) -> str:
        if clip.seconds > 30:
            pipeline = BatchedInferencePipeline(model)
            segments, _ = pipeline.transcribe(io.BytesIO(file), batch_size=_BATCH, **options)
        else:
            segments, _ = model.transcribe(io.BytesIO(file), **options)
        return "".join(segment.text for segment in segments)

    return hear


def _transformers(name: str) -> Peer:
    """In fp32. It takes a long recording's windows one after another."""
    from transformers import AutoModelForSpeechSeq2Seq, AutoProcessor

    processor = AutoProcessor.from_pretrained(name)
    model = AutoModelForSpeechSeq2Seq.from_pretrained(name, dtype="float32")

    def hear(clip: Clip, _: bytes) -> str:
        whole = {"truncation": False, "padding": "longest"} if clip.seconds > 30 else {}
        inputs = processor(
            clip.samples,
            sampling_rate=RATE,
            return_tensors="pt",
            return_attention_mask=True,
            **whole,
        )
        ids = model.generate(**inputs, language="en", task="transcribe", return_timestamps=True)
        return str(processor.batch_decode(ids, skip_special_tokens=True)[0])

    return hear


def peer_named(name: str) -> Peer:
    kind, _, rest = name.partition(":")
    in_process = {"faster-whisper": _faster_whisper, "transformers": _transformers}
    return in_process[kind](rest) if kind in in_process else _server(name)


def compare(peers: Mapping[str, Peer], clips: Sequence[Clip], rounds: int) -> None:
    files, times = [clip.as_wav() for clip in clips], {name: list[float]() for name in peers}
    heard: dict[str, list[str]] = {}
    for _ in range(rounds):
        for name, peer in peers.items():
            time.sleep(0.3)  # The last one's threads may still spin.
            started = time.perf_counter()
            heard[name] = [*map(peer, clips, files)]
            times[name].append(time.perf_counter() - started)
    print(f"{len(clips)} recordings, {sum(clip.seconds for clip in clips):.1f} s in all")
    first = median(next(iter(times.values())))
    for name, own in times.items():
        errors = error_rate([clip.text for clip in clips], heard[name])
        print(f"{name}: {median(own):.3f} s, {median(own) / first:.2f} times the first's; {errors}")


def spoken(url: str, peer: Peer, clips: Sequence[Clip]) -> None:
    """The server's own voice reads sentences that are spread over the transcripts."""
    sentences = [*dict.fromkeys(clip.text for clip in clips if 8 <= len(clip.text.split()) <= 25)]
    said = sentences[:: len(sentences) // _SPOKEN_SENTENCES][:_SPOKEN_SENTENCES]
    with httpx.Client(base_url=url, timeout=None, trust_env=False) as http:
        replies = [http.post("/v1/audio/speech", json={"input": text}) for text in said]
    heard = [peer(clips[0], reply.raise_for_status().content) for reply in replies]
    print(f"{len(said)} sentences: {error_rate(said, heard)}")


def pauses(url: str, peer: Peer, clip: Clip, rounds: int) -> None:
    """Of a stream from the server's first chat model, while other work runs."""
    http, file = httpx.Client(base_url=url, timeout=None, trust_env=False), clip.as_wav()

    def chat(text: str, tokens: int) -> dict[str, object]:
        asked = {"messages": [{"role": "user", "content": text}], "max_tokens": tokens}
        return asked | {"ignore_eos": True, "stream": True}

    paragraphs = [own for topic in topics() for own in topic]
    prompts = (" ".join(paragraphs[first:][:_PARAGRAPHS]) for first in count(0, _PARAGRAPHS))
    others: dict[str, Callable[[], object]] = {
        "a prompt": lambda: http.post("/v1/chat/completions", json=chat(next(prompts), 1)),
        "a transcription": lambda: peer(clip, file),
    }
    for name, other in [*others.items()] * rounds:
        body, times = chat("Tell a long story.", 4000), list[float]()
        with (
            ThreadPoolExecutor(1) as pool,
            http.stream("POST", "/v1/chat/completions", json=body) as reply,
        ):
            lines = filter(None, reply.raise_for_status().iter_lines())
            _, _, running = next(lines), next(lines), pool.submit(other)
            for _ in lines:
                times.append(time.perf_counter())
                if running.done():
                    break
        gaps = [1000 * (later - own) for own, later in pairwise(times)]
        print(f"Beside {name}: at most {max(gaps):.0f} ms, and {median(gaps):.0f} at the median")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["short", "long", "clip", "spoken", "pauses"])
    parser.add_argument("peers", nargs="+", metavar="PEER")
    parser.add_argument("--root", type=Path, default=Path("/"), help="of Debian's recordings")
    parser.add_argument("--rounds", type=int, default=1)
    given = parser.parse_args()
    clips, peers = clips_under(given.root), {name: peer_named(name) for name in given.peers}
    clip = min(clips, key=lambda own: abs(own.seconds - _CLIP_SECONDS))
    for peer in peers.values():
        peer(clip, clip.as_wav())
    url, ours = given.peers[0].partition("#")[0], peers[given.peers[0]]
    match given.what:
        case "spoken":
            spoken(url, ours, clips)
        case "pauses":
            pauses(url, ours, joined(clips[:40]), given.rounds)
        case what:
            compare(
                peers, {"short": clips, "long": [joined(clips)], "clip": [clip]}[what], given.rounds
            )


if __name__ == "__main__":
    main()
