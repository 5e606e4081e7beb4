"""Fakes made from real photos by a generator's decoder, so that only the generator tells them apart."""

import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from tqdm import tqdm

from ...files import replacing
from ...imaging import decode
from ...labels import Item
from . import store

DECODERS = {"sd-vae": "stabilityai/sd-vae-ft-mse", "sdxl-vae": "stabilityai/sdxl-vae"}
SIDE = 128


class Decoder:
    """A latent diffusion model's autoencoder: its output carries the traces of that model's images."""

    def __init__(self, name: str, device: str = "cpu") -> None:
        from diffusers import AutoencoderKL

        self.device = device
        self.network = (
            AutoencoderKL.from_pretrained(DECODERS[name]).to(device, memory_format=torch.channels_last).eval()
        )

    def __call__(self, rgb: np.ndarray, half: bool = True) -> np.ndarray:
        x = torch.from_numpy(rgb.copy()).to(self.device).permute(2, 0, 1)[None] / 127.5 - 1
        with torch.inference_mode():
            with torch.autocast(self.device, torch.bfloat16, enabled=half):
                decoder = self.network.decoder
                latent = self.network.post_quant_conv(self.network.encode(x).latent_dist.mode())
                hidden = decoder.mid_block(decoder.conv_in(latent))
                for block in decoder.up_blocks:
                    hidden = block(hidden)
            # The last layer stays in float32: bfloat16's rounding would be a trace of its own.
            y = decoder.conv_out(decoder.conv_act(decoder.conv_norm_out(hidden.float())))
        return ((y[0].permute(1, 2, 0) + 1) * 127.5).round().clamp(0, 255).byte().cpu().numpy()


def make_twins(name: str, reals: Sequence[tuple[str, Path]], folder: Path, seed: int, device: str = "cpu") -> None:
    """For each (key, path) write `folder/key.png`: a crop of the photo, and beside it its reconstruction."""
    folder.mkdir(parents=True, exist_ok=True)
    todo = [(number, key, path) for number, (key, path) in enumerate(reals) if not (folder / f"{key}.png").exists()]
    if not todo:
        return
    decoder = Decoder(name, device)
    for number, key, path in tqdm(todo, desc=name, unit="image", disable=None):
        rng = np.random.default_rng([seed, number])
        image = Image.fromarray(decode.pixels(path.read_bytes()))
        short = min(image.size)
        wanted = max(SIDE, min(short, rng.choice([256, 256, 384, 512, 768, 1024])))  # the sizes that generators make
        side = min(short, round(SIDE * short / wanted))
        left, top = (int((length - side) * rng.beta(2, 2)) for length in image.size)
        crop = np.asarray(
            image.crop((left, top, left + side, top + side)).resize((SIDE, SIDE), Image.Resampling.LANCZOS)
        )
        with replacing(folder / f"{key}.png") as file:
            Image.fromarray(np.hstack([crop, decoder(crop)])).save(file, "PNG")


def make_all(reals: Sequence[Item], count: int, folder: Path, seed: int, device: str) -> None:
    for number, name in enumerate(DECODERS):
        random.Random(seed + number).shuffle(shuffled := [(store.identity([item]), item.path) for item in reals])
        make_twins(name, shuffled[:count], folder / name, seed + number, device)
