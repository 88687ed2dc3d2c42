"""Cuts a recording into windows at its pauses, and leaves out what is only silence or hum."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from engines.audio.spectrogram import FRAME_RATE, WINDOW_FRAMES, Power

# Silence follows every window, which tells the model that no word goes on.
_LONGEST = WINDOW_FRAMES - FRAME_RATE // 2
_SHORTEST = 22 * FRAME_RATE
_LEAD, _TAIL = FRAME_RATE // 2, FRAME_RATE
"""What a window keeps before its first sound, and after its last."""
_BANDS, _RUMBLE_SHARE = 8, 0.05
_STEP = 5
"""Frames, of which two such steps are averaged."""
_STEADY_STEPS = 2 * FRAME_RATE // _STEP + 1
_LEAST_RISE = 10 ** (6 / 10)  # Steady noise reaches about 4 dB.
_CLICK_FRAMES = 4  # A sound that is cut off clicks.
_FLOOR = 1e-8  # About what rounding to 16 bits leaves.


@dataclass(frozen=True, eq=False)
class Window:
    start: int
    """Its first frame's number in the recording."""
    power: Power
    is_active: NDArray[np.bool_]
    """For each frame: whether it may be speech."""

    def __len__(self) -> int:
        return len(self.power)

    def part(self, first: int, end: int | None = None) -> "Window":
        return Window(self.start + first, self.power[first:end], self.is_active[first:end])

    def trimmed(self) -> "Window | None":
        """The model invents words for a long silence, and counts its times from the first sound."""
        if not len(active := np.flatnonzero(self.is_active)):
            return None
        return self.part(max(0, active[0].item() - _LEAD), active[-1].item() + _TAIL)

    def halves(self, end: int | None = None) -> list["Window"]:
        """Cut at a pause near the middle of its frames up to `end`."""
        pause = self.pause_between((length := end or len(self)) // 3, 2 * length // 3)
        return [self.part(0, pause), self.part(pause)]

    def pause_between(self, first: int, end: int) -> int:
        """The middle of the deepest and longest one. Of equals, the latest."""
        levels = np.log(self.power.sum(axis=1) + _FLOOR)
        wide, narrow = (shape / shape.sum() for shape in (np.bartlett(61), np.bartlett(11)))
        kernel = wide + np.pad(narrow, (len(wide) - len(narrow)) // 2)
        around = np.convolve(np.pad(levels, len(kernel) // 2, "edge"), kernel, "valid")
        return end - 1 - int(np.argmin(around[first:end][::-1].round(3)))


def windows(pieces: Iterable[Power]) -> Generator[Window | int]:
    """Between them, at least twice a minute, comes the number of the frame that it has reached."""
    start, held, pieces, has_more = 0, list[Power](), iter(pieces), True
    while has_more or held:
        while has_more and sum(map(len, held)) < WINDOW_FRAMES:
            piece = next(pieces, None)
            held, has_more = held if piece is None else [*held, piece], piece is not None
        power = np.concatenate(held)
        whole = Window(start, power, _activity(power))
        active = np.flatnonzero(whole.is_active)
        if not len(active):
            end = len(power) - _LEAD * has_more
        elif active[0] > 2 * _LEAD:
            end = active[0].item() - _LEAD
        else:
            end = len(power) if len(power) <= _LONGEST else whole.pause_between(_SHORTEST, _LONGEST)
            yield from filter(None, [whole.part(0, end).trimmed()])
        start, held = start + end, [power[end:]] * (end < len(power))
        yield start


def _activity(power: Power) -> NDArray[np.bool_]:
    """Speech rises and falls again within two seconds, in some band. Hum and hiss do not."""
    count, mels = power.shape
    bands = np.linspace(_RUMBLE_SHARE * mels, mels, _BANDS, endpoint=False).astype(int)
    by_band = np.add.reduceat(power, bands, axis=1)
    by_band[:_CLICK_FRAMES] = by_band[-_CLICK_FRAMES:] = np.median(by_band, axis=0)
    padded = np.pad(by_band, [(0, -count % _STEP + _STEP), (0, 0)], "symmetric")
    steps = padded.reshape(-1, _STEP, _BANDS).mean(axis=1)
    levels = (steps[:-1] + steps[1:]) / 2 + _FLOOR
    # The highest level that lasts for two seconds around each step.
    reach = min(_STEADY_STEPS, len(levels))
    lows = sliding_window_view(levels, reach, axis=0).min(axis=2)
    steady = sliding_window_view(np.pad(lows, [(reach - 1,) * 2, (0, 0)]), reach, axis=0).max(
        axis=2
    )
    is_risen: NDArray[np.bool_] = (levels > _LEAST_RISE * steady).any(axis=1).repeat(_STEP)
    return is_risen[:count]
