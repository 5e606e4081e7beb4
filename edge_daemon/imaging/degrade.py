"""What happens to images on their way to us. Applied to both classes, so that it says nothing about the label."""

import io

import cv2
import numpy as np
import simplejpeg
from PIL import Image

_PILLOW = (Image.Resampling.BICUBIC, Image.Resampling.LANCZOS, Image.Resampling.BILINEAR, Image.Resampling.BOX)
_OPENCV = (cv2.INTER_AREA, cv2.INTER_LINEAR, cv2.INTER_CUBIC)


def resize(rgb: np.ndarray, width: int, height: int, rng: np.random.Generator) -> np.ndarray:
    """Resize with any of seven resamplers. Each leaves a texture of its own."""
    choice = int(rng.integers(len(_PILLOW) + len(_OPENCV)))
    if choice < len(_PILLOW):
        return np.asarray(Image.fromarray(rgb).resize((width, height), _PILLOW[choice]))
    return cv2.resize(rgb, (width, height), interpolation=_OPENCV[choice - len(_PILLOW)])


def encode(rgb: np.ndarray, format: str, **options: object) -> bytes:
    file = io.BytesIO()
    Image.fromarray(rgb).save(file, format, **options)
    return file.getvalue()


def recompress(rgb: np.ndarray, quality: int, format: str = "JPEG", **options: object) -> np.ndarray:
    data = encode(rgb, format, quality=quality, **options)
    return simplejpeg.decode_jpeg(data) if format == "JPEG" else np.asarray(Image.open(io.BytesIO(data)))


def repost(rgb: np.ndarray, scale: float, quality: int) -> np.ndarray:
    """Shrink and recompress, as a web site or a messenger does."""
    size = (max(1, round(rgb.shape[1] * scale)), max(1, round(rgb.shape[0] * scale)))
    return recompress(np.asarray(Image.fromarray(rgb).resize(size, Image.Resampling.BICUBIC)), quality)


def grey(rgb: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(cv2.cvtColor(np.ascontiguousarray(rgb), cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def relight(rgb: np.ndarray, rng: np.random.Generator, strength: float = 1) -> np.ndarray:
    """Another exposure, contrast and white balance."""
    gamma, gain = np.exp(strength * rng.normal(0, [0.12, 0.08]))
    levels = np.linspace(0, 1, 256)[:, None] ** gamma * gain * np.exp(strength * rng.normal(0, 0.025, 3))
    return cv2.LUT(np.ascontiguousarray(rgb), (255 * levels + 0.5).clip(0, 255).astype(np.uint8)[:, None])


def video_frame(rgb: np.ndarray, quantiser: int) -> np.ndarray:
    """As a predicted frame of an H.264 clip. Needs PyAV."""
    import av

    height, width = rgb.shape[:2]
    padded = cv2.copyMakeBorder(np.ascontiguousarray(rgb), 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    encoder, decoder = av.VideoCodecContext.create("libx264", "w"), av.VideoCodecContext.create("h264", "r")
    encoder.height, encoder.width, encoder.pix_fmt = len(padded), padded.shape[1], "yuv420p"
    encoder.options = {"qp": str(quantiser), "preset": "superfast", "tune": "zerolatency"}
    encoder.thread_count = decoder.thread_count = 1
    frames = [
        av.VideoFrame.from_ndarray(np.asarray(each, np.uint8), "rgb24")
        for each in (np.roll(padded, (1, 2), (0, 1)), padded)
    ]
    packets = [packet for frame in (*frames, None) for packet in encoder.encode(frame)]
    decoded = [frame for packet in (*packets, None) for frame in decoder.decode(packet)]
    return decoded[-1].to_ndarray(format="rgb24")[:height, :width]


def retouch(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One of blur, sharpening, denoising, enlargement, noise and darkness, at a random strength."""
    height, width = rgb.shape[:2]
    match rng.integers(7):
        case 0:
            return cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.4, 1.4))
        case 1:
            amount = rng.uniform(0.3, 1.5)
            return cv2.addWeighted(rgb, 1 + amount, cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.7, 2)), -amount, 0)
        case 2 | 3:
            smooth = cv2.bilateralFilter(rgb, int(rng.choice([5, 7, 9])), rng.uniform(15, 70), 5)
            return cv2.medianBlur(smooth, 3) if rng.random() < 0.25 else smooth
        case 4:
            factor = rng.uniform(1.3, 4)
            small = cv2.resize(rgb, (round(width / factor), round(height / factor)), interpolation=cv2.INTER_AREA)
            return resize(recompress(small, int(rng.integers(70, 100))), width, height, rng)
        case 5:
            noise = rng.standard_normal((height, width, rng.choice([1, 3])), np.float32) * rng.uniform(1, 7)
            return np.clip(rgb + noise + 0.5, 0, 255).astype(np.uint8)
        case _:
            dark = cv2.LUT(
                rgb, (255 * rng.uniform(0.3, 0.8) * np.linspace(0, 1, 256) ** rng.uniform(1, 1.8)).astype(np.uint8)
            )
            return cv2.bilateralFilter(dark, 7, rng.uniform(5, 40), 5)


def caption(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Bars and lines of text around and over the picture, as in a screenshot or a meme."""
    short, shade = min(rgb.shape[:2]), int(rng.choice([255, 245, 25, 0]))
    top, bottom, left, right = (int(short * rng.uniform(0, limit)) for limit in (0.3, 0.4, 0.1, 0.1))
    page = cv2.copyMakeBorder(rgb, top, bottom, left, right, cv2.BORDER_CONSTANT, value=(shade,) * 3)
    line = max(8, int(short * rng.uniform(0.04, 0.1)))
    for y in range(line, len(page), line):
        if rng.random() < (0.08 if top < y < len(page) - bottom + line else 0.8):
            text = "".join(rng.choice(list("etaoinshrdlu   EMW19"), rng.integers(6, 40)))
            cv2.putText(
                page,
                text,
                (line, y),
                int(rng.choice([0, 2, 3])),
                line / 42,
                (255 - shade,) * 3,
                1 + line // 28,
                cv2.LINE_AA,
            )
    return page


def wear(rgb: np.ndarray, rng: np.random.Generator, retouched: float = 0.25, compressed: float = 0.75) -> np.ndarray:
    """Retouch and compress an image, each with the given probability."""
    rgb = np.ascontiguousarray(rgb)
    if rng.random() < retouched:
        rgb = retouch(rgb, rng)
    if rng.random() >= compressed:
        return rgb
    quality = int(rng.triangular(50, 92, 100))
    if rng.random() < 0.15:
        return recompress(rgb, quality, "WEBP", method=0)
    return recompress(rgb, quality, subsampling=int(rng.choice([0, 2, 2, 2])))
