"""Single images of every kind, read through a folder."""

import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

from tflogreg import datasets
from tflogreg.datasets.decoding.images import ImageFormat, decode

RANDOM = np.random.default_rng(0)


@pytest.fixture
def read(tmp_path):
    """Saves each image in both classes of both splits, and returns the rows of one class."""

    def read(images, suffix="png", image_size=None, **options):
        for folder in ("train/a", "train/b", "test/a"):
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            for i, image in enumerate(images):
                path = tmp_path / folder / f"{i}.{suffix}"
                path.write_bytes(image) if isinstance(image, bytes) else image.save(path, **options)
        return datasets.load(tmp_path, image_size).x_test

    return read


def smooth(width, height):
    coarse = RANDOM.integers(0, 256, (4, 5, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def tiff_48_bit(values, compressed):
    """A little-endian TIFF with three 16-bit channels, which Pillow can't write."""
    pixels = values.astype("<u2").tobytes()
    pixels = zlib.compress(pixels) if compressed else pixels
    height, width, _ = values.shape
    tags = {256: width, 257: height, 258: 16, 259: 8 if compressed else 1, 262: 2, 273: 122}
    tags |= {277: 3, 278: height, 279: len(pixels)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + pixels


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("top", [255, 4095, 65535])
def test_deep_images_share_one_scale_that_keeps_their_range(read, suffix, top):
    bright = np.linspace(0, top, 256).round().reshape(16, 16).astype(np.uint16)
    rows = read([Image.fromarray(bright), Image.fromarray(bright // 4)], suffix)
    np.testing.assert_array_equal(rows[0, ..., 1].ravel(), np.arange(256))
    np.testing.assert_allclose(rows[1], rows[0] / 4, atol=1)


@pytest.mark.parametrize("kind", ["png 2", "png 3", "png 4", "tiff raw", "tiff deflate"])
def test_deep_colour_keeps_its_low_bytes(read, kind):
    suffix, variant = kind.split()
    values = RANDOM.integers(0, 4096, (5, 7, 1 if variant == "2" else 3)).astype(np.uint16)
    if suffix == "png":
        opaque = np.full((5, 7, int(variant != "3")), 65535, np.uint16)
        content = tf.io.encode_png(np.dstack([values, opaque])).numpy()
    else:
        content = tiff_48_bit(values, variant == "deflate")
    expected = np.broadcast_to(values / 4095 * 255, (5, 7, 3))
    np.testing.assert_allclose(read([content], suffix)[0], expected, atol=0.51)


@pytest.mark.parametrize(
    ("low", "high", "dtype"), [(0, 0.01, "f4"), (-1000, 3000, "i4"), (30000, 31000, "u2")]
)
def test_floats_negatives_and_narrow_bands_keep_their_shades(read, low, high, dtype):
    values = np.linspace(low, high, 256).reshape(16, 16).astype(dtype)
    row = read([Image.fromarray(values)], "tif")[0]
    np.testing.assert_allclose(row[..., 0].ravel(), np.arange(256), atol=1)


@pytest.mark.parametrize("image_size", [None, 4])
@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("RGBA", "png"), ("LA", "png"), ("P", "png"), ("RGBA", "gif"), ("RGBA", "webp")],
)
def test_a_transparent_ground_is_white(read, mode, suffix, image_size):
    pixels = np.zeros((16, 16, 4), np.uint8)
    pixels[:8, :, 3] = 255
    (row,) = read([Image.fromarray(pixels).convert(mode)], suffix, image_size, lossless=True)
    assert row[0].max() == 0
    assert row[-1].min() == 255


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(read, tmp_path, suffix, orientation):
    image, exif = smooth(96, 72), Image.Exif()
    exif[0x0112] = orientation
    (row,) = read([image], suffix, exif=exif)
    with Image.open(tmp_path / "test" / "a" / f"0.{suffix}") as saved:
        upright = ImageOps.exif_transpose(saved)
    assert row.shape == ((96, 72, 3) if orientation > 4 else (72, 96, 3))
    np.testing.assert_array_equal(row, upright)
    small = datasets.load(tmp_path, (12, 20)).x_test[0]
    assert np.abs(small - np.asarray(ImageOps.fit(upright, (20, 12)), float)).mean() < 3


def test_damaged_exif_does_not_lose_the_photo(read):
    assert read([smooth(8, 6)], "jpg", exif=b"Exif\0\0nonsense").shape == (1, 6, 8, 3)


def test_mixed_sizes_are_scaled_and_centre_cropped(read, tmp_path):
    images = [smooth(*size) for size in [(1203, 801), (300, 500), (20, 9), (32, 32), (1, 70)]]
    rows = read(images, "jpg", quality=98, subsampling=0)
    for row, image in zip(rows, images, strict=True):
        assert np.abs(row - np.asarray(ImageOps.fit(image, (32, 32)), float)).mean() < 2
    assert "5 different sizes" in datasets.load(tmp_path).notes[0]
    assert "32×32 (the default" in datasets.load(tmp_path).notes[0]


def test_a_shared_size_is_kept_unless_it_is_large(read):
    assert read([smooth(300, 200)]).shape == (1, 200, 300, 3)
    assert read([smooth(900, 600)]).shape == (1, 32, 32, 3)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"optimize": True}])
def test_tiny_jpegs_get_the_pixels_that_pillow_gives(read, tmp_path, options):
    rows = read([smooth(9, 7), smooth(9, 7), smooth(9, 7).convert("CMYK")], "jpg", **options)
    for i, row in enumerate(rows):
        with Image.open(tmp_path / "test" / "a" / f"{i}.jpg") as image:
            np.testing.assert_array_equal(row, image.convert("RGB"))


def test_a_tiny_jpeg_is_turned_upright_too(read):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert read([smooth(9, 7)], "jpg", exif=exif).shape == (1, 9, 7, 3)


def test_a_checkpoint_crops_an_image_that_has_its_size(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(28, 28, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    image_format = ImageFormat(28, 28, 3, 0.875, framing="transformers", interpolation="bicubic")
    expected = np.asarray(Image.fromarray(pixels).resize((32, 32), Image.Resampling.BICUBIC))
    found = decode(tmp_path / "a.png", image_format)
    np.testing.assert_allclose(found, expected[2:30, 2:30].astype(int), atol=1)
