"""Image files, as upright RGB pixels. A file's header is read long before its pixels."""

import hashlib
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError, WebPImagePlugin

Size = tuple[int, int]
"""Width and height."""

# Pillow would import all of its plugins to find WebP's.
_FORMATS = ("JPEG", "PNG", "GIF", WebPImagePlugin.WebPImageFile.format)
# JPEG's own limit. Resizing takes memory by the length of a side, however thin the image is.
_LONGEST_SIDE = 65_535
# At the worst: Pillow keeps four bytes a pixel in each copy, and libwebp has canvases of its own.
_BYTES_A_PIXEL, _WEBP_BYTES_A_PIXEL = 12, 21
_PIXELS_A_STRIP = 2**18
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class ImageError(Exception):
    """The message goes on from the image's place in the request."""


class TooManyPixelsError(ImageError):
    pass


@dataclass(frozen=True)
class ImageFile:
    load: Callable[[], bytes]
    digest: bytes
    size: Size
    """Once it is upright."""
    orientation: int
    is_animated: bool
    decoding_bytes: int
    """The most memory that it takes at its own size."""

    @classmethod
    def read(cls, data: bytes, most_pixels: int) -> Self:
        """Decodes no pixels."""
        _check_size(*_webp_size(data), most_pixels)
        with _opened(data) as image:
            width, height = image.size
            _check_size(width, height, most_pixels)
            orientation = _orientation(image)
            # The further frames of a phone's JPEG are previews and maps of depth.
            is_animated = image.format != "MPO" and getattr(image, "is_animated", False)
            each = _WEBP_BYTES_A_PIXEL if image.format == "WEBP" else _BYTES_A_PIXEL
        size = (height, width) if 5 <= orientation <= 8 else (width, height)
        digest = hashlib.sha256(data).digest()
        return cls(lambda: data, digest, size, orientation, is_animated, each * width * height)

    def decode(self, size: Size, resample: Image.Resampling) -> Image.Image:
        """Its first frame. Scaling comes last, since in another order it would round otherwise."""
        with self._upright() as (whole, profile):
            return _in_srgb(whole.resize(size, resample), profile)

    def hash_pixels(self) -> bytes:
        """The same in any format. Unlike `read`, it finds every fault of the file."""
        (width, height), digest = self.size, hashlib.sha256(repr(self.size).encode())
        rows = _PIXELS_A_STRIP // width
        with self._upright() as (whole, profile):
            mode = whole.mode if profile else "RGB"
            digest.update(repr((mode, profile and profile.tobytes())).encode())
            for top in range(0, height, rows):
                strip = whole.crop((0, top, width, min(top + rows, height)))
                digest.update(_in_mode(strip, mode).tobytes())
        return digest.digest()

    @contextmanager
    def _upright(self) -> Iterator[tuple[Image.Image, ImageCms.ImageCmsProfile | None]]:
        with _opened(self.load()) as image:
            profile = _profile(image)
            whole = image if profile and image.mode == "CMYK" else _opaque(image)
            if self.orientation in _TO_UPRIGHT:
                whole = whole.transpose(_TO_UPRIGHT[self.orientation])
            yield whole, profile


def _check_size(width: int, height: int, most_pixels: int) -> None:
    if width * height > most_pixels:
        raise TooManyPixelsError(f"it has {width} x {height} pixels")
    if max(width, height) > _LONGEST_SIDE:
        raise ImageError(f"a side of it is over {_LONGEST_SIDE} pixels. Scale it down")


def _webp_size(data: bytes) -> Size:
    """Pillow takes the memory for a WebP's canvas as it opens one. Zeros for other files."""

    def number(start: int, length: int) -> int:
        return int.from_bytes(data[start : start + length], "little")

    match data[8:16]:
        case b"WEBPVP8X":
            return number(24, 3) + 1, number(27, 3) + 1
        case b"WEBPVP8L":
            return number(21, 4) % 2**14 + 1, (number(21, 4) >> 14) % 2**14 + 1
        case b"WEBPVP8 ":
            return number(26, 2) % 2**14, number(28, 2) % 2**14
    return 0, 0


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            yield image
    except ImageError:
        raise
    except Image.DecompressionBombError as error:
        raise TooManyPixelsError("it has too many pixels") from error
    except UnidentifiedImageError as error:
        raise ImageError("it is no PNG, JPEG, WebP or GIF. Send such a file, in base64") from error
    except MemoryError as error:
        raise ImageError("the server lacks the memory to decode it. Scale it down") from error
    except Exception as error:  # Each of Pillow's parsers fails in its own way.
        raise ImageError(f"its file is broken ({str(error)[:100]}). Save it again") from error


def _orientation(image: Image.Image) -> int:
    with suppress(Exception):  # Viewers show a photo whose EXIF is broken, too.
        # A PNG's own method would decode the pixels, to look behind them.
        return int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    return 1


def _profile(image: Image.Image) -> ImageCms.ImageCmsProfile | None:
    """None for sRGB, whose conversion would only add rounding."""
    with suppress(KeyError, TypeError, OSError, ImageCms.PyCMSError):  # As a viewer does.
        profile = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
        return None if ImageCms.getProfileDescription(profile).startswith("sRGB") else profile
    return None


def _in_srgb(image: Image.Image, profile: ImageCms.ImageCmsProfile | None) -> Image.Image:
    if profile:
        with suppress(ImageCms.PyCMSError):  # It is for other channels than the image has.
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, profile, srgb, outputMode="RGB") or image
    return _in_mode(image, "RGB")


def _opaque(image: Image.Image) -> Image.Image:
    """In eight bits, over white. Grey stays grey, which is quicker to resize."""
    if image.mode == "I;16":  # Pillow would clip it.
        levels = np.asarray(image)
        grey = (levels >> 8).astype(np.uint8)
        if "transparency" in image.info:
            grey[levels == image.info["transparency"]] = 255
        return Image.fromarray(grey)
    if not image.has_transparency_data:
        return _in_mode(image, "L" if image.mode in ("1", "L") else "RGB")
    image, page = _in_mode(image, "RGBA"), Image.new("RGB", image.size, "white")
    page.paste(image, mask=image)
    return page


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    """`convert` would copy one that has the mode already."""
    return image if image.mode == mode else image.convert(mode)
