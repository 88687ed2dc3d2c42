"""Files as phones and screenshots save them."""

import io
import struct
import zlib
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from engines.vision.decoding import ImageError, ImageFile, TooManyPixelsError
from tests.vision import file_of, picture

PICTURE = picture()
GREY = PICTURE.convert("L")
FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
DEEP = np.asarray(GREY).astype(np.uint16) * 257


def decoded(data):
    file = ImageFile.read(data, 10**6)
    return np.asarray(file.decode(file.size, Image.Resampling.BICUBIC))


@pytest.mark.parametrize(
    ("image", "format", "options", "expected"),
    [
        *((PICTURE, format, {}, PICTURE) for format in FORMATS),
        *((GREY, format, {}, GREY) for format in FORMATS),
        (PICTURE, "JPEG", {"progressive": True}, PICTURE),
        (PICTURE.convert("CMYK"), "JPEG", {}, PICTURE),
        (PICTURE, "MPO", {"save_all": True, "append_images": [picture(seed=1)]}, PICTURE),
        (GREY.convert("1"), "PNG", {}, GREY.convert("1")),
        *((Image.fromarray(DEEP), format, {}, GREY) for format in ("PNG", "TIFF")),
        (Image.fromarray(DEEP.astype(">u2")), "TIFF", {}, GREY),
        *((PICTURE.quantize(), format, {}, PICTURE.quantize()) for format in ("BMP", "TIFF")),
        *((PICTURE.convert(mode), "TIFF", {}, PICTURE) for mode in ("CMYK", "LAB")),
        *((PICTURE, "TIFF", {"compression": c}, PICTURE) for c in ("tiff_lzw", "jpeg", "packbits")),
        (PICTURE.convert("YCbCr"), "TIFF", {"compression": "jpeg"}, PICTURE),
        (PICTURE, "TIFF", {"compression": "tiff_adobe_deflate", "strip_size": 2000}, PICTURE),
        (PICTURE, "TIFF", {"big_tiff": True}, PICTURE),
        (GREY.convert("1"), "TIFF", {"compression": "group4"}, GREY.convert("1")),
    ],
)
def test_every_kind_of_file_gives_its_colours(image, format, options, expected):
    data = file_of(image, format, **options)
    assert np.abs(decoded(data) - np.asarray(expected.convert("RGB"), int)).mean() < 6
    assert not ImageFile.read(data, 10**6).is_animated


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 10))
def test_a_photo_is_upright_as_in_a_viewer(format, orientation):
    data = file_of(PICTURE, format, orientation)
    assert np.array_equal(decoded(data), ImageOps.exif_transpose(Image.open(io.BytesIO(data))))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "CMYK", "P", "I;16"])
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_a_tiff_is_turned_once(mode, compression):
    image = Image.fromarray(DEEP) if mode == "I;16" else PICTURE.convert(mode)
    for orientation in range(1, 9):
        data = file_of(image, "TIFF", orientation, compression=compression)
        same = file_of(image.convert("RGB") if mode == "CMYK" else image, "PNG", orientation)
        assert np.array_equal(decoded(data), decoded(same))


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        *(("RGBA", format, {"lossless": True}) for format in ("PNG", "WEBP", "GIF", "TIFF")),
        *(("LA", format, {}) for format in ("PNG", "TIFF")),
        *((mode, "PNG", {"transparency": 0}) for mode in ("P", "L", "I;16")),
        ("RGB", "PNG", {"transparency": (0, 0, 0)}),
    ],
)
def test_what_is_transparent_is_white(mode, format, options):
    assert decoded(file_of(Image.new(mode, (8, 8)), format, **options)).min() == 255


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_a_colour_profile_is_applied_and_a_useless_one_is_passed_over(format):
    def saved(profile, image=PICTURE):
        return file_of(image, format, icc_profile=profile, lossless=True)

    def digest(profile):
        return ImageFile.read(saved(profile), 10**6).hash_pixels()

    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16be"), "sBGR".encode("utf-16be"))
    plain = decoded(saved(None))
    assert np.abs(decoded(saved(swapped)).astype(int) - plain[..., ::-1]).max() <= 2
    assert digest(swapped) != digest(None) == digest(srgb)
    assert all(np.array_equal(decoded(saved(own)), plain) for own in (srgb, b"junk", swapped[:200]))
    assert np.abs(decoded(saved(swapped, GREY)).astype(int) - decoded(saved(None, GREY))).max() <= 2


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF"])
def test_an_animation_gives_its_first_frame(format):
    red, blue = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    data = file_of(red, format, save_all=True, append_images=[blue], lossless=True)
    assert (ImageFile.read(data, 64).is_animated, decoded(data)[0, 0].tolist()) == (
        True,
        [255, 0, 0],
    )


@pytest.mark.parametrize(
    ("format", "options"),
    [*((f, {}) for f in FORMATS), ("WEBP", {"lossless": True}), ("WEBP", {"orientation": 3})],
)
def test_the_limit_of_pixels_is_exact(format, options):
    data = file_of(PICTURE, format, **options)
    assert ImageFile.read(data, 96 * 64).size == (96, 64)
    with pytest.raises(TooManyPixelsError, match="96 x 64"):
        ImageFile.read(data, 96 * 64 - 1)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", FORMATS)
def test_a_file_that_was_cut_short_is_refused(format):
    data = file_of(PICTURE, format)
    for length in (0, 5, 30, len(data) * 3 // 4):
        with pytest.raises(ImageError):
            decoded(data[:length])


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize(
    ("mode", "options"),
    [("RGB", {}), ("L", {"optimize": True}), ("CMYK", {}), ("RGB", {"restart_marker_blocks": 1})],
)
def test_a_jpeg_may_lack_its_end_marker_but_no_pixel(mode, options, progressive):
    thumbnail = file_of(picture((8, 8)), "JPEG")  # It has an end marker of its own.
    image = picture((32, 24)).convert(mode)
    data = file_of(image, "JPEG", progressive=progressive, comment=thumbnail, **options)
    whole = decoded(data)
    for ending in (data[:-2], data[:-1], data[:-2] + bytes(9), data + b"trailer"):
        assert np.array_equal(decoded(ending), whole)
    for length in range(data.index(b"\xff\xda", len(thumbnail) + 40), len(data) - 2):
        with suppress(ImageError):
            assert np.array_equal(decoded(data[:length]), whole)


def test_a_compressed_bmp_is_taken_unless_it_is_huge():
    def bmp(width, height):
        header = struct.pack(
            "<2s6I2H6I", b"BM", 0, 0, 58, 40, width, height, 1, 8, 1, 0, 0, 0, 1, 0
        )
        return header + bytes([3, 2, 1, 0]) + b"\x04\0\0\0" * height

    assert decoded(bmp(4, 2)).tolist() == [[[1, 2, 3]] * 4] * 2
    with pytest.raises(ImageError, match="compressed BMP"):
        ImageFile.read(bmp(4000, 3000), 10**8)


def tiff_of(pixels, *tags, size=(16, 16), bits=8):
    """Grey. Each tag is a number and its values; `pixels` start at byte 8."""
    tags = sorted([(256, size[0]), (257, size[1]), (258, bits), *tags], key=lambda tag: tag[0])
    entries = b""
    for tag, *values in tags:
        value = values[0] if len(values) == 1 else 8 + len(pixels)
        entries += struct.pack("<HHII", tag, 4, len(values), value)
        pixels += struct.pack(f"<{len(values)}I", *values)
    head = struct.pack("<2sHI", b"II", 42, 8 + len(pixels))
    return head + pixels + struct.pack("<H", len(tags)) + entries + bytes(4)


def tiled(side, *tags):
    tile = zlib.compress(b"\x40" * 512**2)
    return tiff_of(
        tile, *tags, (259, 8), (262, 1), (322, side), (323, side), (324, 8), (325, len(tile))
    )


def test_a_tile_may_outgrow_its_image_and_is_counted():
    assert np.array_equal(decoded(tiled(512)), np.full((16, 16, 3), 64))
    assert ImageFile.read(tiled(512), 10**6).decoding_bytes > 8 * 512**2


@pytest.mark.parametrize(
    ("data", "level"),
    [
        (tiff_of(b"\x40\x04\x00" * 128, (262, 1), (273, 8), bits=12), 64),
        (tiff_of(b"\x00\x40" * 256, (262, 0), (273, 8), bits=16), 191),
        (tiff_of(b"\x00\x80" * 256, (262, 1), (273, 8), (277, 2), (338, 1)), 127),
    ],
    ids=["12 bits", "zero is white", "premultiplied"],
)
def test_a_scanners_levels(data, level):
    assert np.array_equal(decoded(data), np.full((16, 16, 3), level))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (tiled(2**13), "tiles have 8192 x 8192"),
        (tiled(16, (322, 2**13), (323, 2**13)), "ambiguous"),
        (tiled(16, (273, 8)), "ambiguous"),
        (tiff_of(bytes(256), (273, 8), (278, 8)), "do not add up"),
        (tiff_of(bytes(256), (273, *[8] * 99), (278, 8)), "do not add up"),
        (tiff_of(bytes(256), (273, 8, 8), (278, 8), (279, 300, 300)), "do not add up"),
        (tiff_of(b"", (273, *[8] * 70_000), (278, 1)), "too many strips"),
        (tiff_of(b"", (273, 8), size=(9000, 9000)), "9000 x 9000"),
        *((file_of(GREY.convert(mode), "TIFF"), "32 bits") for mode in "IF"),
    ],
    ids=range(10),
)
def test_a_tiff_is_refused_by_its_header(data, words):
    with pytest.raises(ImageError, match=words):
        ImageFile.read(data, 10**6)


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=200)
@given(st.sampled_from(FORMATS), st.integers(0, 300), st.binary(min_size=1, max_size=4))
def test_a_damaged_file_gives_pixels_or_its_reason(format, at, damage):
    data = bytearray(file_of(picture((16, 12)), format, 6))
    data[at : at + len(damage)] = damage
    try:
        assert decoded(bytes(data)).shape[2] == 3
    except ImageError as error:
        assert str(error).startswith(("it", "a side"))
