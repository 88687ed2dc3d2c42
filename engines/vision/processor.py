"""What a family says about an image, from its size alone.

transformers' image processors are no help here: importing one imports torch wherever that is
installed, and a prompt's length must be known before any pixels are decoded.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from PIL.Image import Resampling
from pydantic import BaseModel, BeforeValidator, PositiveFloat

from engines.vision.decoding import Size


def _for_each_channel(value: Any) -> Any:
    return [value] * 3 if isinstance(value, int | float) else value


Channels = Annotated[tuple[float, float, float], BeforeValidator(_for_each_channel)]


@dataclass(frozen=True)
class Layout:
    """An image's views are its tiles, row by row, and then the whole of it."""

    text: str
    """What takes the place of the template's placeholder, with one image token for each view."""
    size: Size
    grid: tuple[int, int]
    """These two are of every view."""
    steps: tuple[Size, ...] = ()
    """The sizes that the image passes through. Tiles are cut from the last."""
    tiles: tuple[int, int] = (0, 0)
    """Their rows and columns."""

    @property
    def view_count(self) -> int:
        return math.prod(self.tiles) + 1

    @property
    def view_tokens(self) -> int:
        return math.prod(self.grid)


class Processor(BaseModel, ABC, frozen=True, defer_build=True):
    """Its fields are the keys that it reads, with transformers' defaults."""

    TOKEN: ClassVar[str]
    """Holds the place of each of a view's tokens."""
    PLACEHOLDER: ClassVar[str]
    """What a chat template has for an image."""
    FRAME: ClassVar[tuple[str, str]] = ("", "")
    """What it writes around that."""

    resample: Resampling = Resampling.BICUBIC
    do_rescale: bool = True
    rescale_factor: PositiveFloat = 1 / 255
    do_normalize: bool = True
    image_mean: Channels = (0.5, 0.5, 0.5)
    image_std: Channels = (0.5, 0.5, 0.5)

    @abstractmethod
    def layout(self, size: Size, *, is_low: bool) -> Layout:
        """`is_low` asks for little detail, in few tokens."""

    @property
    def mean(self) -> tuple[float, ...]:
        return self._in_levels(self.image_mean if self.do_normalize else (0, 0, 0))

    @property
    def deviation(self) -> tuple[float, ...]:
        return self._in_levels(self.image_std if self.do_normalize else (1, 1, 1))

    def _in_levels(self, values: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(value / (self.rescale_factor if self.do_rescale else 1) for value in values)
