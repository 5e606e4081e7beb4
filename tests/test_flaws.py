"""Files with something wrong or unusual: the harmless get their verdict, and the damaged never do."""

import random
import struct

import numpy as np
import pytest
from PIL import Image, ImageCms
from support import CASES, photo, saved

from edge_daemon.errors import BadImage
from edge_daemon.imaging import decode

PHOTO = photo()
JPEG = saved(PHOTO, "JPEG", quality=92)
TABLES = JPEG.index(b"\xff\xdb")
SCAN = JPEG.index(b"\xff\xda")

HARMLESS = {
    "no end marker": lambda data: data[:-2],
    "padding before the end marker": lambda data: data[:-2] + bytes(3000) + data[-2:],
    "a few spare bytes": lambda data: data[:-2] + b"\x12\x34\x56\x78\x9a\xbc\xde\xf0\x11\x22\x33\x44" + data[-2:],
    "padding after it": lambda data: data + bytes(3000),
    "stray bytes in the header": lambda data: data[:TABLES] + b"\0\1\2" + data[TABLES:],
    "an unknown JFIF version": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\7"),
    "wrong scan fields": lambda data: data[: SCAN + 12] + b"\0" + data[SCAN + 13 :],
}


@pytest.mark.parametrize("flaw", HARMLESS.values(), ids=HARMLESS)
def test_a_harmless_flaw_changes_no_pixel_and_hides_no_damage(flaw):
    np.testing.assert_array_equal(decode.pixels(flaw(JPEG)), decode.pixels(JPEG))
    with pytest.raises(BadImage, match="damaged"):
        decode.pixels(flaw(JPEG[:30_000] + bytes(4096) + JPEG[34_096:]))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"optimize": True}])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_jpeg_with_a_lost_sector_gets_no_verdict(mode, options):
    data, rng = saved(PHOTO.convert(mode), "JPEG", quality=92, **options), random.Random(0)
    for at in (rng.randrange(2000, len(data) - 4200) for _ in range(15)):
        with pytest.raises(BadImage, match="damaged"):
            decode.pixels(data[:at] + bytes(4096) + data[at + 4096 :])


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"optimize": True}])
def test_a_flat_picture_is_not_taken_for_a_zeroed_one(options):
    page = Image.new("RGB", (2500, 2500), "grey")
    page.paste(PHOTO.resize((64, 64)), (2400, 2400))
    assert decode.pixels(saved(page, "JPEG", **options)).shape == (2500, 2500, 3)


def profile(red, green, blue, gamma):
    """A version 2 matrix profile, from its primaries' XYZ under D50."""

    def xyz(values):
        return b"XYZ \0\0\0\0" + struct.pack(">3i", *(round(65536 * value) for value in values))

    white, curve = xyz((0.9642, 1, 0.8249)), b"curv" + struct.pack(">IIH2x", 0, 1, round(256 * gamma))
    tags = {b"wtpt": white, b"rXYZ": xyz(red), b"gXYZ": xyz(green), b"bXYZ": xyz(blue)}
    tags |= dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), curve)
    starts = 132 + 12 * len(tags) + np.cumsum([0, *map(len, tags.values())])
    table = b"".join(
        name + struct.pack(">II", at, len(data)) for (name, data), at in zip(tags.items(), starts, strict=False)
    )
    header = (
        struct.pack(">I4xI", starts[-1], 0x02100000) + b"mntrRGB XYZ " + bytes(12) + b"acsp" + bytes(28) + white[8:]
    )
    return header.ljust(128, b"\0") + struct.pack(">I", len(tags)) + table + b"".join(tags.values())


SPACES = {
    "Display P3": profile((0.5151, 0.2412, -0.001), (0.292, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841), 2.2),
    "Adobe RGB": profile((0.6097, 0.3111, 0.0195), (0.2053, 0.6257, 0.0609), (0.1492, 0.0632, 0.7446), 2.2),
    "ProPhoto": profile((0.7977, 0.288, 0), (0.1352, 0.7119, 0), (0.0313, 0.0001, 0.8249), 1.8),
}


@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP", "TIFF"])
@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
def test_the_same_colours_give_the_same_pixels(space, format, tmp_path):
    (tmp_path / "space.icc").write_bytes(space)
    wide = ImageCms.profileToProfile(PHOTO, ImageCms.createProfile("sRGB"), str(tmp_path / "space.icc"))
    options = {"JPEG": {"quality": 100, "subsampling": 0}, "WEBP": {"lossless": True}}.get(format, {})
    tagged, bare = (decode.pixels(saved(wide, format, icc_profile=each, **options)) for each in (space, b""))
    assert np.abs(tagged - np.asarray(PHOTO, int)).mean() < 1 < np.abs(bare - np.asarray(PHOTO, int)).mean()


def test_an_srgb_or_a_broken_profile_changes_nothing():
    for icc in (ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), b"not a profile"):
        np.testing.assert_array_equal(decode.pixels(saved(PHOTO, icc_profile=icc)), PHOTO)


def test_unusual_but_sound_files_are_read(detector):
    avif, clear = (
        saved(PHOTO, "AVIF", speed=10),
        saved(Image.merge("RGBA", [*PHOTO.split(), PHOTO.split()[1]]), "AVIF", speed=10),
    )
    np.testing.assert_array_equal(decode.pixels(avif[:8] + b"mif1" + avif[12:]), decode.pixels(avif))
    alpha = clear.index(b"ipma") + 12
    alpha += 3 + clear[alpha + 2]
    unsized = clear[: alpha + 3] + b"\0" + clear[alpha + 4 :]  # its first property is its size
    np.testing.assert_array_equal(decode.pixels(unsized), decode.pixels(clear))
    for name in ("big-icc.png", "no-eoi.jpg"):
        assert detector.classify(CASES / name)["ok"]


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ((CASES / "preview-only.dng").read_bytes(), "raw file"),
        (saved(PHOTO, "TIFF", tiffinfo={254: 1}), "raw file"),
        (b"II*\0\x10\0\0\0CR\2\0" + bytes(99), "raw file"),
        (b"\xff\x0a" + bytes(99), "JPEG XL"),
        (saved(PHOTO, "JPEG2000"), "JPEG 2000"),
        (JPEG.replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c"), "12-bit JPEG"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_valid_but_unsupported_is_named_as_that(detector, file, name):
    with pytest.raises(BadImage, match=f"{name}.*not supported") as refusal:
        detector.classify(file)
    assert "damaged" not in str(refusal.value)
