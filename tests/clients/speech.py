"""The audio models of these tests, and a recording with its text."""

import io
import re
import subprocess
import sys
import wave
from difflib import SequenceMatcher
from pathlib import Path

from tests.live import TOKENMILL

WHISPER, VOICES = "openai/whisper-tiny", "rhasspy/piper-voices"
PYTHON = Path(TOKENMILL).with_name(Path(sys.executable).name)
"""The server's, which has what the clients' environment lacks."""
RECORDING = Path(__file__).parents[2] / "engines/native/calibration/speech.ogg"
SPOKEN = RECORDING.with_suffix(".txt").read_text()
RATE = 24_000
_DECODE = f"""
import sys, av
resampler = av.AudioResampler("s16", "mono", {RATE})
for frame in av.open(sys.argv[1]).decode(audio=0):
    for own in resampler.resample(frame):
        sys.stdout.buffer.write(own.to_ndarray().tobytes())
"""


def recorded_samples():
    """As the server's `pcm` has them: 16 bits each, at `RATE`."""
    return subprocess.check_output([PYTHON, "-c", _DECODE, RECORDING])


def wav_of(samples):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, RATE, 0, "NONE", ""))
        writer.writeframes(samples)
    return file.getvalue()


def words_of(text):
    return re.findall(r"\w+", text.lower())


def assert_says(heard, said=SPOKEN):
    """A voice never says a text the same way twice, and the smallest Whisper misses some words."""
    assert SequenceMatcher(None, words_of(heard), words_of(said)).ratio() >= 0.6, heard
