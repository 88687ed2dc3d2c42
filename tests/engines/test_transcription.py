"""Whisper's rules on a trained model, and the second tries on one that follows a script."""

import asyncio
import io
import itertools
import threading
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from engines.audio.decoding import RATE, Recording
from engines.audio.spectrogram import features_of, spectrogram
from engines.loading.model import open_model, prepare_model
from engines.loading.sources import locate
from engines.memory import Memory
from engines.options import ModelSpec
from engines.transcription.batcher import WindowBatcher
from engines.transcription.transcriber import Transcriber
from engines.transcription.types import DecodeOptions, Heard
from engines.transcription.words import onsets
from engines.types import Span
from tests.engines.native.test_whisper import reference
from tests.sounds import (
    SAID,
    WHISPER,
    error_rate,
    file_of,
    knocks,
    noise,
    silence,
    speech,
    words_of,
)

ENGLISH = DecodeOptions(["en"])


@pytest.fixture(scope="module")
def whisper(cache_dir):
    spec = ModelSpec("own", WHISPER, cache_dir, threads=1)
    with closing(open_model(*prepare_model(spec, Memory()))) as model:
        yield model


async def segments_of(model, samples, asked=ENGLISH):
    heard = model.transcribe(Recording(io.BytesIO(file_of(samples))), asked)
    return [segment async for own in heard for segment in own.segments]


def hear(model, samples, asked=ENGLISH):
    return asyncio.run(segments_of(model, samples, asked))


def text_of(segments):
    return "".join(segment.text for segment in segments)


def test_its_text_and_times_are_those_of_transformers(whisper):
    clip = speech()[: 78 * RATE // 10]
    sound = torch.from_numpy(features_of(np.concatenate([*spectrogram([clip], 80)])).T[None])
    [ids] = reference(WHISPER).generate(sound, language="en", return_timestamps=True).tolist()
    own, ours = whisper.tokens, hear(whisper, clip)
    assert words_of(text_of(ours)) == words_of(own.text(ids))
    assert ours[-1].end == pytest.approx((max(ids) - own.first_timestamp) / 50, abs=0.2)


@pytest.mark.slow
def test_no_word_is_lost_or_doubled_wherever_the_edges_fall(whisper):
    # Each at another speed, or the model would take them for a loop of its own.
    times = np.arange(len(speech()))
    rates = [1, 1.1, 0.92, 1.05, 0.97, 1.13]
    parts = [np.interp(np.arange(0, len(times), rate), times, speech()) for rate in rates]
    whole = np.concatenate(parts)
    segments = hear(whisper, whole + 0.003 * noise(len(whole) / RATE, 1))
    assert len({segment.seek for segment in segments}) >= 4
    assert error_rate(" ".join([SAID] * len(rates)), text_of(segments)) < 0.05
    assert all(a.start < a.end <= b.start for a, b in itertools.pairwise(segments))


def test_words_have_their_times_after_a_long_silence(whisper):
    first, second = speech()[: 11 * RATE // 5], speech()[78 * RATE // 10 : 96 * RATE // 10]
    sound = np.concatenate([silence(41), first, silence(3), second, silence(20)])
    segments = hear(whisper, sound, DecodeOptions(whisper.tokens.languages, times_words=True))
    words = {words_of(own.word)[0]: own for segment in segments for own in segment.words}
    assert [*words][:9] == words_of("Good morning and thank you for calling. Would like")
    assert 41 < words["morning"].start < words["calling"].end < 43.4
    assert 46 < words["like"].start < words["a"].end < 48.1


NOISES = {
    "typing": lambda seconds: knocks(seconds, 6, 8, 0),
    "knocking": lambda seconds: knocks(seconds, 1, 40, 2),
    "rain": lambda seconds: knocks(seconds, 40, 10, 1),
    "wind": lambda seconds: (
        0.1 * noise(seconds, 1.5) * (1.1 + np.sin(np.arange(seconds * RATE) / 3000))
    ),
    "beeps": lambda seconds: 0.3 * np.sin((n := np.arange(seconds * RATE)) / 3) * (n % RATE < 5000),
}


@pytest.mark.parametrize("seconds", [3, pytest.param(25, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", NOISES)
def test_noise_gives_no_text(whisper, kind, seconds):
    assert not hear(whisper, NOISES[kind](seconds), DecodeOptions(whisper.tokens.languages))


def test_recordings_that_share_batches_get_what_they_get_alone(whisper):
    clips = [speech()[start * RATE :][: 6 * RATE] for start in (0, 8, 14)]

    async def together():
        return await asyncio.gather(*(segments_of(whisper, clip) for clip in clips))

    assert asyncio.run(together()) == [hear(whisper, clip) for clip in clips]


def test_the_path_is_the_best_of_all():
    rng = np.random.default_rng(0)
    for rows, columns in [(1, 3), (3, 1), (3, 5), (4, 6)] * 10:
        gains = rng.normal(size=(rows, columns)).astype(np.float32)

        def paths(row, column, entries, total, gains=gains):
            total += gains[row, column]
            if (row + 1, column + 1) == gains.shape:
                yield total, entries
            for down, right in [(0, 1), (1, 0), (1, 1)]:
                if row + down < len(gains) and column + right < gains.shape[1]:
                    later = entries + [column + right] * down
                    yield from paths(row + down, column + right, later, total)

        assert onsets(gains).tolist() == max(paths(0, 0, [0], 0))[1]


class Scripted:
    """Each try at a window writes the next of some texts, in which a number is a time."""

    slots, context, vocab_size, mels = 2, 448, 51865, 80

    def __init__(self, own, scripts):
        self.own, self.scripts, self.windows = own, iter(scripts), []

    def hear(self, slot, features, token):
        self.windows.append(round((features.max(axis=1) > features.min()).nonzero()[0][-1] / 100))
        return self._logits(self.own.language_id("en"))

    def forward(self, batch):
        [span] = batch
        if not span.start:
            self._left = (token for part in next(self.scripts) for token in self._tokens(part))
        return self._logits(next(self._left, self.own.end))

    def _tokens(self, part):
        return (
            self.own.encode(part)
            if isinstance(part, str)
            else [self.own.first_timestamp + 50 * part]
        )

    def _logits(self, token):
        return 40 * np.eye(1, self.vocab_size, token, np.float32)


LOOP = [0, "again and " * 300]
ENDLESS = [0, np.random.default_rng(0).bytes(900).hex(" ")]
ONE, TWO = SAID[:163], SAID[164:]


@pytest.mark.parametrize(
    ("seconds", "scripts", "texts", "windows"),
    [
        (19, [LOOP, [0, ONE, 9], [0, TWO, 10]], [ONE, TWO], [19, 9, 10]),
        (19, [ENDLESS, [0, ONE, 9], [0, TWO, 10]], [ONE, TWO], [19, 9, 10]),
        (6, [LOOP, LOOP, [0, ONE, 6]], [ONE], [6]),
        (1, [LOOP] * 3, ["again and"], [1]),
        (19, [[0, ONE, 18, 18], [0, "Yes.", 1]], [ONE, "Yes."], [19, 1]),
        (19, [[0, ONE, 9], [0, TWO, 10]], [ONE, TWO], [19, 10]),
        (19, [[0, ONE, 9, 9, TWO]], [ONE, TWO], [19]),
        (19, [[0, ONE, 3, 3, "No.", 19], [0, TWO, 6], [0, ONE, 10]], [ONE, TWO, ONE], [19, 6, 10]),
    ],
    ids=[
        "loop",
        "no room",
        "short loop",
        "endless loop",
        "more to come",
        "early end",
        "no last time",
        "skipped",
    ],
)
def test_what_goes_wrong_is_tried_again(whisper, seconds, scripts, texts, windows):
    runner = Scripted(whisper.tokens, scripts)
    with closing(Transcriber(whisper.text, runner, locate(WHISPER))) as model:
        segments = hear(model, speech()[: seconds * RATE])
    assert [own.text.strip() for own in segments] == [text.strip() for text in texts]
    assert runner.windows == windows
    assert segments[0].temperature == (0.8 if seconds == 6 else 0)


def test_a_failure_ends_only_its_own_recording(whisper):
    runner = Scripted(whisper.tokens, [[0, None], [0, "One", 3]])
    with closing(Transcriber(whisper.text, runner, locate(WHISPER))) as model:
        with pytest.raises(TypeError):
            hear(model, speech()[: 3 * RATE])
        assert text_of(hear(model, speech()[: 3 * RATE])) == " One"


def test_a_new_recording_waits_for_no_others_windows():
    runner = SimpleNamespace(slots=2, context=9, forward=lambda batch: np.zeros((len(batch), 1)))
    recordings, begun, may_go = [Recording(io.BytesIO()) for _ in range(4)], [], threading.Event()

    def work(number, slot):
        begun.append(number)
        if len(begun) == 6:
            outcomes.append(batcher.submit(recordings[3], partial(work, 3)))
        may_go.wait()
        yield Span(slot, 0, [0], 1)
        return Heard(0)

    with closing(batcher := WindowBatcher(runner)):
        outcomes = [batcher.submit(recordings[n], partial(work, n)) for n in sorted([0, 1, 2] * 4)]
        may_go.set()
        for outcome in outcomes:
            outcome.result(30)
    assert begun == [0, 1, 2, 0, 1, 2, 3, 0, 1, 2, 0, 1, 2]


@pytest.mark.slow
def test_a_fine_tune_with_only_a_vocabulary_and_merges_hears_the_same(whisper, tmp_path):
    files = locate(WHISPER)
    names = ["config.json", "generation_config.json", "model.safetensors", "tokenizer_config.json"]
    for file in files.fetch([*names, "vocab.json", "merges.txt", "added_tokens.json"]):
        (tmp_path / file.name).symlink_to(file)
    spec, clip = ModelSpec("own", tmp_path, tmp_path / "cache", threads=1), speech()[: 8 * RATE]
    with closing(open_model(*prepare_model(spec, Memory()))) as model:
        assert hear(model, clip) == hear(whisper, clip)
