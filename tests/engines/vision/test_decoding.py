"""Files as phones and screenshots save them."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from engines.vision.decoding import ImageError, ImageFile, TooManyPixelsError
from tests.vision import file_of, picture

PICTURE = picture()
GREY = PICTURE.convert("L")
FORMATS = ("PNG", "JPEG", "WEBP", "GIF")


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
        (Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), "PNG", {}, GREY),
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


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        *(("RGBA", format, {"lossless": True}) for format in ("PNG", "WEBP", "GIF")),
        ("LA", "PNG", {}),
        *((mode, "PNG", {"transparency": 0}) for mode in ("P", "L", "I;16")),
        ("RGB", "PNG", {"transparency": (0, 0, 0)}),
    ],
)
def test_what_is_transparent_is_white(mode, format, options):
    assert decoded(file_of(Image.new(mode, (8, 8)), format, **options)).min() == 255


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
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


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP"])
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


@pytest.mark.parametrize("format", FORMATS)
def test_a_file_that_was_cut_short_is_refused(format):
    data = file_of(PICTURE, format)
    for length in (0, 5, 30, len(data) * 3 // 4):
        with pytest.raises(ImageError):
            decoded(data[:length])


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
