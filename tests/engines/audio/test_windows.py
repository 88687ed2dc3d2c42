"""The spectrogram against transformers', and where a recording is cut."""

from itertools import pairwise

import numpy as np
import pytest
from transformers import WhisperFeatureExtractor

from engines.audio.decoding import RATE
from engines.audio.spectrogram import FRAME_RATE, WINDOW_FRAMES, features_of, spectrogram
from engines.audio.windows import Window, windows
from tests.sounds import noise, silence, speech


def power_of(samples, mels=80, pieces=1):
    return np.concatenate([*spectrogram(np.array_split(samples, pieces), mels)])


def windows_of(samples):
    cut = windows(spectrogram(np.array_split(np.float32(samples), 50), 80))
    return [own for own in cut if isinstance(own, Window)]


@pytest.mark.parametrize("mels", [80, 128])
def test_features_equal_transformers(mels):
    expected = WhisperFeatureExtractor(mels)(speech(), sampling_rate=RATE).input_features[0].T
    np.testing.assert_allclose(features_of(power_of(speech(), mels)), expected, atol=2e-3)


@pytest.mark.parametrize("pieces", [7, 3000])
def test_pieces_of_any_size_give_the_same_frames(pieces):
    np.testing.assert_allclose(power_of(speech(), 80, pieces), power_of(speech()), 1e-4, 1e-9)


@pytest.mark.parametrize("count", [1, 159, 401, 2000])
def test_a_few_samples_are_no_speech(count):
    assert not windows_of(silence(count / RATE))


@pytest.mark.parametrize("slope", [0, 1, 2])
@pytest.mark.parametrize("seconds", [1, 70])
def test_steady_noise_has_no_window(slope, seconds):
    hum = np.sin(2 * np.pi * 50 * np.arange(seconds * RATE) / RATE) / 10
    assert not windows_of(0.1 * noise(seconds, slope))
    assert not windows_of(hum + 0.001 * noise(seconds, slope))


@pytest.mark.parametrize(
    ("gain", "hiss"),
    [(1, 0.05), *(pytest.param(gain, 0, marks=pytest.mark.slow) for gain in (1, 0.01))],
)
@pytest.mark.slow
def test_all_speech_is_in_one_window_each_and_cuts_fall_in_pauses(gain, hiss):
    gaps = [0, 0, 40, 0.3, 3, 0, 0]
    clean = np.concatenate([part for gap in gaps for part in (silence(gap), speech())])
    cut = windows_of(gain * clean + hiss * noise(len(clean) / RATE, 1))
    levels, covered = power_of(clean).sum(axis=1), np.zeros(len(power_of(clean)), int)
    for own in cut:
        covered[own.start : own.start + len(own)] += 1
    loud = np.percentile(levels, 80)
    assert covered.max() == 1 and covered[levels > loud / 100].all()
    assert max(map(len, cut)) < WINDOW_FRAMES and (covered == 0).sum() > 35 * FRAME_RATE
    edges = [later.start for own, later in pairwise(cut) if own.start + len(own) == later.start]
    assert len(edges) > 2 and levels[edges].max() < loud / 100
