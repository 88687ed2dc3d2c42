"""Image files, as upright RGB pixels. A file's header is read long before its pixels."""

import hashlib
import io
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image, ImageCms, UnidentifiedImageError
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import TiffImageFile
from PIL.WebPImagePlugin import WebPImageFile

Size = tuple[int, int]
"""Width and height."""

# Pillow would import all of its plugins to find the last two.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", WebPImageFile.format, TiffImageFile.format)
# JPEG's own limit. Resizing takes memory by the length of a side, however thin the image is.
_LONGEST_SIDE = 65_535
# At the worst: Pillow keeps four bytes a pixel in each copy, and libwebp has canvases of its own.
_BYTES_A_PIXEL, _WEBP_BYTES_A_PIXEL = 12, 21
_TILE_BYTES_A_PIXEL = 8  # libtiff unpacks a whole tile or strip, of up to four times 16 bits.
_PIXELS_A_STRIP = 2**18
_MOST_RLE_PIXELS = 2**23  # Pillow unpacks such a BMP in Python, and these take it a second.
_MOST_TAG_VALUES = 2**16  # Pillow makes objects of a TIFF's strips as it opens one.
_TILING_TAGS = (Tag.TileWidth, Tag.TileLength, Tag.RowsPerStrip)
_PLACING_TAGS = (Tag.StripOffsets, Tag.StripByteCounts, Tag.TileOffsets, Tag.TileByteCounts)
_JPEG_MARKER, _JPEG_END = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]"), b"\xff\xd9"
# With each marker of a restart, since a decoder that awaits one skips all else.
_JPEG_NOISE = b"".join(bytes([*range(254, 0, -1), 0xFF, restart]) for restart in range(0xD0, 0xD8))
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
    """Or has more pages."""
    decoding_bytes: int
    """The most memory that it takes at its own size."""

    @classmethod
    def read(cls, data: bytes, most_pixels: int) -> Self:
        """Decodes no pixels."""
        _check_size(*_webp_size(data), most_pixels)
        with _opened(data) as image:
            width, height = _stored_size(image)
            _check_size(width, height, most_pixels)
            is_rle = image.format == "BMP" and image.info["compression"] in (1, 2)
            if is_rle and width * height > _MOST_RLE_PIXELS:
                raise ImageError("it is too large for a compressed BMP. Save it as a PNG")
            orientation = _orientation(image)
            # The further frames of a phone's JPEG are previews and maps of depth.
            is_animated = image.format != "MPO" and getattr(image, "is_animated", False)
            each = _WEBP_BYTES_A_PIXEL if image.format == "WEBP" else _BYTES_A_PIXEL
            memory = each * width * height
            if isinstance(image, TiffImageFile):
                memory += _TILE_BYTES_A_PIXEL * _tile_pixels(image, data, most_pixels)
        size = (height, width) if 5 <= orientation <= 8 else (width, height)
        digest = hashlib.sha256(data).digest()
        return cls(lambda: data, digest, size, orientation, is_animated, memory)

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
        with _opened(_with_jpeg_end(self.load())) as image:
            profile = _profile(image)
            whole = image if profile and image.mode == "CMYK" else _opaque(image)
            if self.orientation in _TO_UPRIGHT and image.format != "TIFF":  # Pillow turns those.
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


def _stored_size(image: Image.Image) -> Size:
    if isinstance(image, TiffImageFile):  # Pillow has turned its size, by some orientations.
        return image.tag_v2[Tag.ImageWidth], image.tag_v2[Tag.ImageLength]
    return image.size


def _tiff_tags(data: bytes) -> list[int]:
    """The first page's, as the file lists them. Empty for other files."""
    if data[:2] not in (b"II", b"MM"):
        return []
    order, is_big = "<" if data[:2] == b"II" else ">", b"+" in data[2:4]
    word, short = np.dtype(f"{order}u{8 if is_big else 4}"), np.dtype(f"{order}u2")
    start, length = int(np.frombuffer(data, word, 2)[1]), word if is_big else short
    entry = np.dtype([("tag", short), ("type", short), ("count", word), ("value", word)])
    count = min(int(np.frombuffer(data, length, 1, start)[0]), len(data))
    entries = np.frombuffer(data, entry, count, start + length.itemsize)
    # The types of bytes and of text hold profiles and the like, which stay in one piece.
    are_numbers = ~np.isin(entries["type"], (1, 2, 7)) | np.isin(entries["tag"], _PLACING_TAGS)
    if max(count, entries["count"][are_numbers].max(initial=0)) > _MOST_TAG_VALUES:
        raise ImageError("it has too many strips, tiles or tags. Save it as a PNG")
    return list(entries["tag"].tolist())


def _tile_pixels(image: TiffImageFile, data: bytes, most_pixels: int) -> int:
    """Those of one tile or strip. Neither Pillow nor libtiff holds them to the image's size."""
    tags, (width, height), listed = image.tag_v2, _stored_size(image), _tiff_tags(data)
    if image.mode in ("I", "F"):
        raise ImageError("its levels are signed or have 32 bits. Save it with 8 or 16")
    is_tiled = Tag.TileWidth in tags or Tag.TileLength in tags
    is_misread = any(listed.count(tag) != (tag in tags) for tag in _TILING_TAGS + _PLACING_TAGS)
    if is_misread or (is_tiled and Tag.StripOffsets in tags):
        raise ValueError("its tags are ambiguous")  # It would be decoded by others than we check.
    across = tags.get(Tag.TileWidth, width)
    down = tags.get(Tag.TileLength, min(tags.get(Tag.RowsPerStrip, height), height))
    columns, rows = math.ceil(width / across), math.ceil(height / down)
    if columns * across * rows * down > max(most_pixels, 4 * width * height):
        raise TooManyPixelsError(f"its tiles have {columns * across} x {rows * down} pixels")
    planes = tags.get(Tag.SamplesPerPixel, 1) if tags.get(Tag.PlanarConfiguration) == 2 else 1
    starts = tags.get(Tag.TileOffsets if is_tiled else Tag.StripOffsets, ())
    lengths = [*tags.get(Tag.TileByteCounts, ()), *tags.get(Tag.StripByteCounts, ())]
    # Missing ones would be black, and those that share their bytes could take any time.
    if min(across, down) < 1 or len(starts) != planes * rows * columns or sum(lengths) > len(data):
        raise ValueError("its strips or tiles do not add up")
    return int(across * down)


def _with_jpeg_end(data: bytes) -> bytes:
    """Adds the end marker if only that is missing. After less, libjpeg would fill in grey."""
    if not data.startswith(b"\xff\xd8") or data.endswith(_JPEG_END) or not _lacks_only_end(data):
        return data
    data = data.removesuffix(b"\xff")  # Half of the marker.

    def pixels(tail: bytes) -> bytes:
        with _opened(data + tail + _JPEG_END) as image:
            return hashlib.sha256(image.tobytes()).digest()

    # The last scan is whole if the decoder reads nothing that follows it.
    return data + _JPEG_END if pixels(b"") == pixels(_JPEG_NOISE) else data


def _lacks_only_end(jpeg: bytes) -> bool:
    """By its markers: there is a scan for the last bit of each channel's 64 coefficients."""
    at = missing = 0
    while (marker := _JPEG_MARKER.search(jpeg, at)) and marker[0] != _JPEG_END:
        at = marker.end() + int.from_bytes(jpeg[marker.end() : marker.end() + 2])
        match marker[0][1], *jpeg[marker.end() + 2 : at]:
            case 0xC0 | 0xC1 | 0xC2, _, _, _, _, _, channels, *_:
                missing = 64 * channels
            case 0xDA, channels, *_, first, last, bits if bits % 16 == 0:
                missing -= channels * (last - first + 1)
    return not marker and missing == 0


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    try:
        _tiff_tags(data)
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            yield image
    except ImageError:
        raise
    except Image.DecompressionBombError as error:
        raise TooManyPixelsError("it has too many pixels") from error
    except UnidentifiedImageError as error:
        problem = "it is no PNG, JPEG, WebP, GIF, BMP or TIFF"
        raise ImageError(f"{problem}. Send such a file, in base64") from error
    except MemoryError as error:
        raise ImageError("the server lacks the memory to decode it. Scale it down") from error
    except Exception as error:  # Each of Pillow's parsers fails in its own way.
        raise ImageError(f"its file is broken ({str(error)[:100]}). Save it again") from error


def _orientation(image: Image.Image) -> int:
    with suppress(Exception):  # Viewers show a photo whose EXIF is broken, too.
        # A PNG's own method would decode the pixels, to look behind them.
        return int(Image.Image.getexif(image).get(Tag.Orientation, 1))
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
    if image.mode.startswith("I;16"):  # Pillow would clip it.
        levels, tags = np.asarray(image), getattr(image, "tag_v2", {})
        grey = (levels >> tags.get(Tag.BitsPerSample, [16])[0] - 8).astype(np.uint8)
        if tags.get(Tag.PhotometricInterpretation) == 0:  # Its zero is white.
            grey = ~grey
        if "transparency" in image.info:
            grey[levels == image.info["transparency"]] = 255
        return Image.fromarray(grey)
    if not image.has_transparency_data:
        return _in_mode(image, "L" if image.mode in ("1", "L") else "RGB")
    if image.mode == "La":  # Pillow has no direct way.
        image = image.convert("LA")
    image, page = _in_mode(image, "RGBA"), Image.new("RGB", image.size, "white")
    page.paste(image, mask=image)
    return page


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    """`convert` would copy one that has the mode already."""
    return image if image.mode == mode else image.convert(mode)
