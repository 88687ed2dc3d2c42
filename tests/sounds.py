"""Recordings for tests: the bundled speech, noises, and files made of them."""

import io
import re
from functools import cache

import av
import jiwer
import numpy as np

from engines.audio.decoding import RATE, Recording
from engines.native.calibration.texts import SPEECH, SPEECH_TEXT

WHISPER, VOICES = "openai/whisper-tiny", "rhasspy/piper-voices"
SAID = SPEECH_TEXT.read_text("utf-8")


def decoded(data):
    return np.concatenate([*Recording(io.BytesIO(data)).samples()])


@cache
def speech():
    return decoded(SPEECH.read_bytes())


def noise(seconds, slope=0, seed=0):
    """Its power falls with that power of the frequency: 0 is white, 1 pink and 2 brown."""
    count = round(seconds * RATE)
    spectrum = np.fft.rfft(np.random.default_rng(seed).normal(size=count))
    own = np.fft.irfft(spectrum / np.fft.rfftfreq(count, 1 / RATE).clip(20) ** (slope / 2), count)
    return (own / own.std()).astype(np.float32)


def knocks(seconds, a_second, milliseconds, slope):
    count, decay = seconds * RATE, milliseconds * RATE // 1000
    hits = np.random.default_rng(1).random(count) < a_second / RATE
    loudness = np.convolve(hits, np.exp(-np.arange(5 * decay) / decay))[:count]
    return (0.1 * loudness * noise(seconds, slope) + 0.002 * noise(seconds, 1, 1)).clip(-1, 1)


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


class _Pipe(io.BytesIO):
    """As a browser records: nothing goes back to write the length."""

    def seekable(self):
        return False


def file_of(samples, container="wav", codec="pcm_s16le", rate=RATE, layout="mono", *, live=False):
    frame = av.AudioFrame.from_ndarray(np.asarray(samples, np.float32)[None], "flt", "mono")
    frame.sample_rate, frame.pts = RATE, 0
    with av.open(file := _Pipe() if live else io.BytesIO(), "w", container) as output:
        stream = output.add_stream(codec, rate, layout=layout)
        output.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


def words_of(text):
    spelled = text.lower().replace("harbour", "harbor").replace("7", "seven").replace("3", "three")
    return re.findall(r"[a-z]+", spelled)


def error_rate(said, heard):
    return jiwer.wer(" ".join(words_of(said)), " ".join(words_of(heard)))
