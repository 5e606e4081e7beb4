"""Write the example images again. Needs the 'train' and 'test' extras; README.md says what they are."""

from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

from edge_daemon.lab.training.decoders import Decoder

SIDE = 192
# photo, left, top, side.
CROPS = {
    "enroll/real": [
        ("astronaut", 0, 230, 280), ("astronaut", 290, 0, 220), ("coffee", 0, 0, 260), ("coffee", 330, 140, 260),
        ("chelsea", 0, 0, 200), ("chelsea", 240, 90, 210), ("rocket", 0, 150, 270), ("rocket", 400, 180, 240),
        ("brick", 0, 0, 256), ("gravel", 0, 0, 256),
    ],
    "enroll/sd-vae": [
        ("astronaut", 240, 240, 270), ("astronaut", 0, 0, 220), ("coffee", 340, 0, 260), ("coffee", 0, 140, 260),
        ("chelsea", 250, 0, 200), ("chelsea", 0, 90, 210), ("rocket", 370, 0, 270), ("rocket", 90, 190, 235),
        ("brick", 256, 256, 256), ("gravel", 256, 256, 256),
    ],
    "query/real": [("astronaut", 90, 0, 280), ("coffee", 120, 20, 360), ("chelsea", 80, 0, 300)],
    "query/sd-vae": [("astronaut", 90, 0, 280), ("coffee", 120, 20, 360), ("chelsea", 80, 0, 300)],
}  # fmt: skip

decoder = Decoder("sd-vae")
for name, crops in CROPS.items():
    for number, (photo, left, top, side) in enumerate(crops, 1):
        crop = Image.fromarray(getattr(data, photo)()).convert("RGB").crop((left, top, left + side, top + side))
        rgb = np.asarray(crop.resize((SIDE, SIDE), Image.Resampling.LANCZOS))
        path = Path(__file__).parent / (f"{name}/{photo}-{number}.png" if "enroll" in name else f"{name}-{number}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rgb if name.endswith("real") else decoder(rgb, half=False)).save(path, optimize=True)
