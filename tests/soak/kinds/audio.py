"""Transcription and speech."""

import base64
import zlib
from functools import cache

from engines.audio.decoding import RATE
from tests import sounds
from tests.soak.case import kind
from tests.soak.client import Form, expect

HEARING, SPEAKING = "/v1/audio/transcriptions", "/v1/audio/speech"
_CODECS = [("wav", "pcm_s16le"), ("flac", "flac"), ("mp3", "mp3"), ("webm", "libopus", 48000)]


@cache
def recording(variant):
    samples = sounds.speech()[variant * RATE :][: 2 * RATE]
    return sounds.file_of(samples, *_CODECS[variant % len(_CODECS)])


@kind(0.3)
def transcribe(case):
    form = Form(recording(case.variant), {"model": "whisper", "stream": case.stream})
    reply = case.ask("POST", HEARING, form)
    if not case.stream:
        return case.expect_as_alone(reply.json()["text"])
    *deltas, done = reply.events(has_done=True)
    expect("".join(own["delta"] for own in deltas), done["text"])
    return case.expect_as_alone(done["text"])


@kind(0.15, ["srt", "verbose_json"])
def translate(format, case):
    form = Form(recording(case.variant), {"model": "whisper", "response_format": format})
    case.expect_as_alone(case.ask("POST", "/v1/audio/translations", form).content)


@kind(0.6, ["pcm", "wav", "mp3", "flac", "opus", "aac"])
def speak(format, case):
    body = {"model": "voice", "input": f"Take {case.variant}. Go.", "response_format": format}
    reply = case.ask("POST", SPEAKING, body | {"stream_format": "sse" if case.stream else "audio"})
    sound = reply.content
    if case.stream:
        *deltas, done = reply.events()
        expect(done["type"], "speech.audio.done")
        sound = b"".join(base64.b64decode(own["audio"]) for own in deltas)
    # Each Ogg file has a random serial number.
    case.expect_as_alone(zlib.crc32(sounds.decoded(sound) if format == "opus" else sound))
