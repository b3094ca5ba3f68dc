"""Files that Pillow misreads or refuses by itself. Each must match the same picture in a PNG."""

import io
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
import tifffile
from PIL import Image

from tflogreg.datasets import ImageFormat
from tflogreg.datasets.decoding import images

VALUES = np.random.default_rng(0).integers(0, 4096, (20, 35, 3)).astype(np.uint16)
FORMAT = ImageFormat(20, 35, value_range=(0, 4095))
EXPECTED = VALUES / 4095 * 255


def with_chunk(png, kind, data, place=33):
    chunk = struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
    return png[:place] + chunk + png[place:]


def assert_reads_as(content, expected, image_format=FORMAT):
    assert images.inspect(content, 3, 0).size == image_format.shape[:2]
    np.testing.assert_allclose(images.decode(content, image_format), expected, atol=0.6)


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("layout", [{}, {"rowsperstrip": 6}, {"tile": (16, 16)}], ids=str)
@pytest.mark.parametrize("packing", [{}, {"compression": "zlib", "predictor": True}], ids=str)
@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
def test_a_tiff_of_any_layout(byteorder, layout, packing, planarconfig):
    values = VALUES if planarconfig == "contig" else np.moveaxis(VALUES, 2, 0)
    options = {"byteorder": byteorder, "planarconfig": planarconfig, **layout, **packing}
    tifffile.imwrite(file := io.BytesIO(), values, photometric="rgb", **options)
    assert_reads_as(file.getvalue(), EXPECTED)


@pytest.mark.parametrize("kind", ["assocalpha", "unassalpha"])
def test_a_tiff_with_alpha(kind):
    colours = VALUES * (16 * 0.6 if kind == "assocalpha" else 16)
    values = np.dstack([colours, np.full((20, 35), 0.6 * 65535)]).round().astype(np.uint16)
    tifffile.imwrite(file := io.BytesIO(), values, photometric="rgb", extrasamples=[kind])
    found = images.decode(file.getvalue(), ImageFormat(20, 35))
    np.testing.assert_allclose(found, 0.6 * EXPECTED + 0.4 * 255, atol=1.1)


def test_a_tiff_in_which_zero_is_white():
    tifffile.imwrite(file := io.BytesIO(), 65535 - VALUES[..., 0], photometric="miniswhite")
    assert_reads_as(file.getvalue(), EXPECTED[..., [0] * 3])


def test_a_ppm_keeps_its_low_bytes():
    assert_reads_as(b"P6 35 20 65535\n" + VALUES.astype(">u2").tobytes(), EXPECTED)
    assert_reads_as(f"P3 35 20 65535\n# a\n{' '.join(map(str, VALUES.flat))}".encode(), EXPECTED)
    assert_reads_as(b"P6 35 20 4095\n" + VALUES.astype(">u2").tobytes(), EXPECTED)
    with pytest.raises(images.UnreadableImage):
        images.decode(b"P6 35 20 65535\n" + bytes(100), FORMAT)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_transparent_colour_is_white_and_leaves_the_scale_alone(channels):
    values, expected = VALUES[..., :channels].copy(), EXPECTED[..., :channels].copy()
    values[:5], expected[:5] = 5000, 255
    png = tf.io.encode_png(values).numpy()
    content = with_chunk(png, b"tRNS", struct.pack(">H", 5000) * channels)
    assert_reads_as(content, np.broadcast_to(expected, VALUES.shape), ImageFormat(20, 35))


@pytest.mark.parametrize("place", [33, -12])
@pytest.mark.parametrize(
    ("kind", "start"),
    [(b"zTXt", b"a\0\0"), (b"iCCP", b"a\0\0"), (b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0")],
)
def test_a_png_with_megabytes_of_metadata(kind, start, place):
    data = start + zlib.compress(b"a" * 3_000_000)
    assert_reads_as(with_chunk(tf.io.encode_png(VALUES).numpy(), kind, data, place), EXPECTED)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("limit", [100_000, 600_000])  # Pillow would refuse, or warn.
def test_a_jpeg_above_pillows_limit_is_read_upright_at_a_reduced_size(monkeypatch, limit):
    coarse = Image.fromarray((VALUES[:4, :5] // 16).astype(np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6
    coarse.resize((1003, 757), Image.Resampling.BICUBIC).save(
        file := io.BytesIO(), "JPEG", exif=exif
    )
    expected = images.decode(file.getvalue(), FORMAT).astype(float)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    assert images.inspect(file.getvalue(), 3, 0).size == (126, 95)
    assert np.abs(images.decode(file.getvalue(), FORMAT) - expected).mean() < 2
