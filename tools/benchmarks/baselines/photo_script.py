"""The script that a user would write to compare encoders on photographs. It uses nothing of ours.

It prints each encoder's kNN and linear score as JSON. `--tuned` is what an expert would make of it.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder
from transformers import AutoModel

SIZE = 224
STEPS = [
    transforms.Resize((SIZE, SIZE), transforms.InterpolationMode.BICUBIC),
    transforms.ToTensor(),
    transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Encoder = Callable[[torch.Tensor], torch.Tensor]


def load_encoder(source: str) -> Encoder:
    library, name = source.split(":")
    if library == "timm":
        return timm.create_model(name, pretrained=True, num_classes=0).to(DEVICE).eval()
    model = AutoModel.from_pretrained(name).to(DEVICE).eval()
    return lambda images: model(images).pooler_output


def open_reduced(path: str) -> Image.Image:
    image = Image.open(path)
    image.draft("RGB", (SIZE, SIZE))
    return image.convert("RGB")


def embed(encoders: list[Encoder], folder: Path, is_tuned: bool) -> list[tuple[np.ndarray, list[int]]]:
    """Return each encoder's embeddings with their labels, from one pass over the folder."""
    dataset = ImageFolder(folder, transforms.Compose(STEPS), **({"loader": open_reduced} if is_tuned else {}))
    has_bf16 = torch.cuda.is_bf16_supported() if DEVICE == "cuda" else torch.ops.mkldnn._is_mkldnn_bf16_supported()
    batches = []
    for images, _ in DataLoader(dataset, 32, num_workers=2):
        images = images.to(DEVICE, memory_format=torch.channels_last if is_tuned else torch.preserve_format)
        with torch.autocast(DEVICE, torch.bfloat16, enabled=is_tuned and has_bf16):
            batches.append([encoder(images).float().cpu() for encoder in encoders])
    return [(torch.cat(vectors).numpy(), dataset.targets) for vectors in zip(*batches, strict=True)]


@torch.inference_mode()
def main(root: Path, sources: list[str], is_tuned: bool) -> dict[str, dict[str, float]]:
    scores = {}
    for together in [sources] if is_tuned else [[source] for source in sources]:
        encoders = list(map(load_encoder, together))
        splits = (embed(encoders, root / split, is_tuned) for split in ("train", "test"))
        for source, train, test in zip(together, *splits, strict=True):
            classifiers = {
                "knn": KNeighborsClassifier(20, metric="cosine", weights=lambda distance: np.exp(-distance / 0.07)),
                "linear": make_pipeline(StandardScaler(), LogisticRegression(max_iter=500)),
            }
            scores[source] = {kind: 100 * each.fit(*train).score(*test) for kind, each in classifiers.items()}
    return scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="a folder with class folders in train/ and test/")
    parser.add_argument("encoders", nargs="+", metavar="hf:NAME|timm:NAME")
    parser.add_argument("--tuned", action="store_true", help="decode once at a reduced size, and compute in bf16")
    args = parser.parse_args()
    print(json.dumps(main(args.root, args.encoders, args.tuned)))
