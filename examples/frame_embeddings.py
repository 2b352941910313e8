"""A DINOv2 embedding for each frame. It needs `pip install torch transformers`.

    rayjobs map examples/frame_embeddings.py:FrameEmbeddings manifest.txt --out embeddings --gpus-per-actor 1

Each video gets an embeddings.npz with `numbers` (frames,) and `embeddings` (frames, 384).
"""

from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import torch
from transformers import AutoModel

import rayjobs

SIDE = 224
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])  # ImageNet's
BATCH_SIZE = 32


class FrameEmbeddings(rayjobs.Stage):
    def __init__(self, model: str = "facebook/dinov2-small", fps: float = 2.0) -> None:
        self.fps = fps
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.model = AutoModel.from_pretrained(model).to(self.device).eval()

    def process(self, video: rayjobs.Video, out: Path) -> None:
        numbers = []
        embeddings = [
            np.zeros((0, self.model.config.hidden_size), np.float32)
        ]  # A segment may have no frame.
        frames = ((number, prepared(rgb)) for number, rgb in video.frames(self.fps))
        while batch := dict(islice(frames, BATCH_SIZE)):
            pixels = torch.from_numpy(np.stack(list(batch.values()))).to(self.device)
            with torch.inference_mode():
                embeddings.append(self.model(pixel_values=pixels).pooler_output.cpu().numpy())
            numbers.extend(batch)
        np.savez(out / "embeddings.npz", numbers=np.int32(numbers), embeddings=np.concatenate(embeddings))

    def merge(self, parts: list[Path], out: Path) -> None:
        saved = [dict(np.load(part / "embeddings.npz")) for part in parts]
        joined = {name: np.concatenate([one[name] for one in saved]) for name in saved[0]}
        np.savez(out / "embeddings.npz", **joined)


def prepared(rgb: np.ndarray) -> np.ndarray:
    """The middle square, as (3, SIDE, SIDE)."""
    height, width = rgb.shape[:2]
    side = min(height, width)
    top, left = (height - side) // 2, (width - side) // 2
    square = cv2.resize(rgb[top : top + side, left : left + side], (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    return ((square.astype(np.float32) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)
