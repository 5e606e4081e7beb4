"""Images as people really send them."""

import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pillow_heif
import psutil
import pytest
from PIL import ExifTags, Image, ImageOps
from support import photo, saved

from edge_daemon import Frame
from edge_daemon.errors import BadImage, TooLarge
from edge_daemon.imaging import decode

PHOTO = photo().crop((60, 0, 380, 260))
RGB = np.asarray(PHOTO)
JPEG = saved(PHOTO, "JPEG", quality=90)


def oriented(number):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = number
    return exif


def heic(image, **options):
    file = io.BytesIO()
    pillow_heif.from_pillow(image).save(file, quality=95, **options)
    return file.getvalue()


LOSSLESS = {
    "alpha": saved(PHOTO.convert("RGBA")),
    "webp": saved(PHOTO, "WEBP", lossless=True),
    "tiff": saved(PHOTO, "TIFF", compression="tiff_lzw"),
    "bmp": saved(PHOTO, "BMP"),
    "rgb frame": Frame(RGB.tobytes(), *PHOTO.size),
    "bgr frame": Frame(RGB[..., ::-1].data, *PHOTO.size, "bgr"),
}
LOSSY = {
    "jpeg": JPEG,
    "progressive": saved(PHOTO, "JPEG", quality=90, progressive=True),
    "cmyk": saved(PHOTO.convert("CMYK"), "JPEG", quality=90),
    "mpo": saved(PHOTO, "MPO", save_all=True, append_images=[photo("coffee")], quality=90),
    "trailing data": JPEG + b"\0\0\0\x18ftypmp42" + bytes(5000),
    "webp": saved(PHOTO, "WEBP", quality=90),
    "avif": saved(PHOTO, "AVIF", quality=90),
    "gif": saved(PHOTO, "GIF", save_all=True, append_images=[PHOTO.rotate(180)]),
    "palette": saved(PHOTO.quantize(256)),
    "heic": heic(PHOTO),
}


@pytest.mark.parametrize("file", LOSSLESS.values(), ids=LOSSLESS)
def test_the_same_pixels_score_alike_in_any_container(detector, file):
    assert detector.classify(file)["p_fake"] == detector.classify(saved(PHOTO))["p_fake"]


@pytest.mark.parametrize("file", LOSSY.values(), ids=LOSSY)
def test_a_lossy_file_scores_as_the_png_of_its_pixels(detector, file):
    rgb = decode.pixels(file)
    assert np.abs(rgb.astype(int) - RGB).mean() < 5
    assert detector.classify(file)["p_fake"] == detector.classify(saved(rgb))["p_fake"]


def test_jpeg_pixels_are_the_ones_that_other_programs_see():
    np.testing.assert_array_equal(decode.pixels(JPEG), Image.open(io.BytesIO(JPEG)))


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_grey_of_8_and_16_bits(format):
    grey = np.asarray(PHOTO.convert("L"))
    for pixels in (grey, grey.astype(np.uint16) * 257):
        np.testing.assert_array_equal(decode.pixels(saved(pixels, format)), np.dstack([grey] * 3))


def test_what_is_transparent_is_not_seen():
    hidden = np.dstack([RGB, np.zeros(RGB.shape[:2], np.uint8)])
    assert (decode.pixels(saved(hidden)) == 255).all()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("number", range(1, 9))
def test_every_exif_orientation(detector, format, number):
    file = saved(PHOTO, format, exif=oriented(number))
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    assert upright.size == (PHOTO.size if number < 5 else PHOTO.size[::-1])
    reply, expected = detector.classify(file), detector.classify(saved(np.asarray(upright)))
    assert (reply["p_fake"], reply["faces"]) == (expected["p_fake"], expected["faces"])


@pytest.mark.parametrize("name", ["jpeg", "progressive", "cmyk", "webp", "avif", "palette", "heic"])
def test_a_truncated_file_is_no_verdict(detector, name):
    with pytest.raises(BadImage, match="truncated"):
        detector.classify(LOSSY[name][: len(LOSSY[name]) * 2 // 3])


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (b"", "empty"),
        (b"%PDF-1.7", "PDF"),
        (b"\n<!doctype html>", "HTML"),
        (saved(PHOTO, "PCX"), "not a JPEG"),
        (JPEG[:30], "truncated"),
        (JPEG[: len(JPEG) // 2] + b"\xff\xd9", "truncated"),
        (Frame(bytes(10), 2, 2), "12 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_file_names_its_cause(detector, file, cause):
    with pytest.raises(BadImage, match=cause):
        detector.classify(file)


def test_limits_apply_before_any_decoding(detector):
    header = b"IHDR" + struct.pack(">IIBBBBB", 12_000, 12_000, 8, 2, 0, 0, 0)
    file = saved(PHOTO)
    with pytest.raises(TooLarge, match="100 megapixels"):  # its pixel data would be a bad_image
        detector.classify(file[:12] + header + zlib.crc32(header).to_bytes(4) + file[33:])
    with pytest.raises(TooLarge, match="50 MB"):
        detector.classify(bytes(51 * 2**20))


@pytest.mark.parametrize(
    ("image", "reason"),
    [
        (PHOTO.resize((64, 52)), "too_small"),
        (Image.new("RGB", (1, 1)), "too_small"),
        (PHOTO.resize((3000, 2)), "too_small"),
        (Image.new("RGB", (640, 480)), "blank"),
        (np.random.default_rng(0).integers(120, 126, (480, 640, 3), np.uint8), "blank"),
        (PHOTO.resize((24, 20)).resize((640, 520), Image.Resampling.BICUBIC), "too_degraded"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_thin_evidence_is_unsure(detector, image, reason):
    reply = detector.classify(saved(image))
    assert (reply["verdict"], reply["reason"], reply["generator"]) == ("unsure", reason, None)


def test_a_letterbox_changes_nothing_but_the_faces_places(detector):
    portrait = photo().crop((120, 10, 330, 220))
    plain, boxed = (detector.classify(saved(each)) for each in (portrait, ImageOps.expand(portrait, (0, 90))))
    assert boxed["p_fake"] == plain["p_fake"]
    assert boxed["faces"][0]["box"][1] == plain["faces"][0]["box"][1] + 90


def test_several_huge_photos_at_once_fit_a_board(start):
    daemon = start(workers=4)
    files = [saved(PHOTO.resize(size), "JPEG", exif=oriented(6)) for size in ((8000, 6000), (24_000, 2000))]
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(daemon.client.classify, [file + bytes([n]) for file in files for n in range(2)]))
    assert all(reply["ok"] for reply in replies)
    with open(f"/proc/{daemon.process.pid}/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024
    assert peak - psutil.Process(daemon.process.pid).memory_info().rss < 2 * 48e6 * 3
