"""Whisper's mel spectrogram, a piece at a time."""

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from engines.audio.decoding import RATE, Samples

Power = NDArray[np.float32]
"""As [frames, mels]."""

_LENGTH, _HOP = 400, 160
FRAME_RATE = RATE // _HOP
WINDOW_FRAMES = 30 * FRAME_RATE
_HANN = np.hanning(_LENGTH + 1)[:-1].astype(np.float32)
_LEAST_POWER, _DECADES = 1e-10, 8


def spectrogram(pieces: Iterable[Samples], mels: int) -> Iterator[Power]:
    """Each frame is centred on its time. The sound is mirrored at its start."""
    held, is_begun = np.zeros(0, np.float32), False
    for piece in pieces:
        held = np.concatenate([held, piece])
        if len(held) >= _LENGTH:
            held, is_begun = held if is_begun else np.pad(held, (_LENGTH // 2, 0), "reflect"), True
            yield (power := _power(held, mels))
            held = held[len(power) * _HOP :]
    yield _power(np.pad(held, (0 if is_begun else _LENGTH // 2, _LENGTH)), mels)


def features_of(power: Power) -> NDArray[np.float32]:
    """What the encoder takes for up to one window. Silence fills the rest."""
    logs = np.log10(np.pad(power, [(0, WINDOW_FRAMES - len(power)), (0, 0)]).clip(_LEAST_POWER))
    features: NDArray[np.float32] = (logs.clip(logs.max() - _DECADES) + 4) / 4
    return features


def _power(samples: Samples, mels: int) -> Power:
    spectra = np.fft.rfft(sliding_window_view(samples, _LENGTH)[::_HOP] * _HANN)
    by_bin = np.square(spectra.real) + np.square(spectra.imag)
    bins, weights, starts = _filters(mels)
    # No matmul: BLAS's threads would spin on the model's cores.
    return np.add.reduceat(by_bin.take(bins, axis=1) * weights, starts, axis=1)


@cache
def _filters(mels: int) -> tuple[NDArray[np.intp], NDArray[np.float32], NDArray[np.intp]]:
    """Triangles of equal area on Slaney's scale: each one's bins and weights, and its start."""
    step = np.log(6.4) / 27  # Above 1 kHz, which is 15.
    scale = np.linspace(0, 15 + np.log(RATE / 2000) / step, mels + 2)
    edges = np.where(scale < 15, scale * 200 / 3, 1000 * np.exp((scale - 15) * step))[:, None]
    low, peak, high, hertz = edges[:-2], edges[1:-1], edges[2:], np.fft.rfftfreq(_LENGTH, 1 / RATE)
    heights = np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak))
    owners, bins = np.nonzero((heights > 0) | (heights == heights.max(axis=1, keepdims=True)))
    weights = (heights.clip(0) * 2 / (high - low))[owners, bins].astype(np.float32)
    return bins, weights, np.searchsorted(owners, np.arange(mels))
