"""Tell bias from noise in the gaps between the frozen scores of 16 bits, of fp32 and of a plain script."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import ge2ae.compat  # noqa: F401

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ge2ae.data.factory import read_dataset
from ge2ae.data.splits import evenly_spaced, spaced_rows
from ge2ae.encoders.factory import open_encoder
from ge2ae.evaluation.features import in_batches
from ge2ae.evaluation.frozen_pass import EXACT_CONVOLUTIONS, FrozenPass
from ge2ae.evaluation.heads import Ge2AEKNNHead, Ge2AELogisticHead
from ge2ae.utils.storage import fingerprint

GRID = (0.1, 1.0, 10.0, 100.0, 1000.0)
#: What can be rounded to bf16. Products are their inputs, weights and outputs.
STEPS = ("first convolutions", "later convolutions", "linear layers", "biases", "attention scores")
#: `all rounded` is autocast with attention as two plain products.
VARIANTS = ("fp32", "bf16", "all rounded", "antialiased")
BATCH_SIZE = 8


class Rounding(TorchFunctionMode):
    """Rounds one of `STEPS` to bf16 in one pass, and leaves the others as they are."""

    def __init__(self, step: str) -> None:
        super().__init__()
        self.step = step
        self.convolutions = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func is F.scaled_dot_product_attention and self.step == "attention scores":
            query, key, value = args[:3]
            return _rounded(query * query.shape[-1] ** -0.5 @ key.mT).softmax(-1) @ value
        if func is F.linear and self.step == "biases" and args[2] is not None:
            return func(*args[:2], _rounded(args[2]))
        self.convolutions += func is F.conv2d
        convolutions = "first convolutions" if self.convolutions <= EXACT_CONVOLUTIONS else "later convolutions"
        if self.step == {F.conv2d: convolutions, F.linear: "linear layers"}.get(func):
            return _rounded(func(_rounded(args[0]), _rounded(args[1]), *args[2:]))
        return func(*args, **(kwargs or {}))


class Embedder(nn.Module):
    """An encoder as a frozen pass takes it."""

    def __init__(self, source: str, antialias: bool = False) -> None:
        super().__init__()
        self.encoder = open_encoder(source).resampling(antialias or None).build().eval()

    def extract_feat(self, images: Tensor) -> tuple[Tensor]:
        return (self.encoder(images),)


def _rounded(tensor: Tensor) -> Tensor:
    return tensor.bfloat16().to(tensor.dtype)


def _error(found: Tensor, exact: Tensor) -> str:
    return f"{(found - exact).norm() / (exact - exact.mean(0)).norm():.1%}"


def print_steps(source: str, paths: Sequence[Path]) -> None:
    """Print how far each step moves the features of a few images, as a share of their spread."""
    model = Embedder(source)
    images = model.encoder.preprocess([paths[row] for row in spaced_rows(len(paths), BATCH_SIZE)])
    exact = model.encoder(images)
    for step in STEPS:
        with Rounding(step):
            found = model.encoder(images)
        print(f"  Rounding only the {step}: {_error(found, exact)}", flush=True)


def embed(source: str, variant: str, paths: Sequence[Path], folder: Path) -> Tensor:
    """Return the embeddings in one of `VARIANTS`, which are computed once and kept in `folder`."""
    kept = folder / f"{fingerprint([source, variant, list(map(str, paths))])}.pt"
    if kept.is_file():
        return torch.load(kept)
    model: Any = Embedder(source, variant == "antialiased")

    def all_rounded(images: Tensor) -> tuple[Tensor, ...]:
        with torch.autocast("cpu"), Rounding("attention scores"):
            return model.extract_feat(images)

    run = all_rounded if variant == "all rounded" else FrozenPass(model, "bf16" if variant == "bf16" else "fp32")
    batches = (
        model.encoder.preprocess([paths[row] for row in rows]) for rows in in_batches(range(len(paths)), BATCH_SIZE)
    )
    features = torch.cat([run(batch)[0].float() for batch in batches])
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(features, kept)
    return features


def top1(features: Tensor, labels: Tensor, order: np.ndarray) -> dict[str, float]:
    """Fit each head to the first half of the rows in `order`, and score it on the second."""
    train, test = ((features[rows], labels[rows]) for rows in np.array_split(order, 2))
    classes = int(labels.max()) + 1
    heads = {
        "kNN": Ge2AEKNNHead(classes),
        "linear": Ge2AELogisticHead(classes, GRID, widen_by=10),
        "penalty 1": Ge2AELogisticHead(classes),
    }
    scores = {}
    for name, head in heads.items():
        if head.candidates:
            head.tune(*train, np.arange(len(train[1])))
        head.fit(*train)
        scores[name] = head.accuracy(*test)
    script = make_pipeline(StandardScaler(), LogisticRegression(max_iter=500)).fit(*map(Tensor.numpy, train))
    return scores | {"scikit-learn": 100 * script.score(*map(Tensor.numpy, test))}


def print_gaps(features: Mapping[str, Tensor], labels: Tensor, partitions: int) -> None:
    """Print each variant's gap to fp32 over the data's own partition and random ones. A mean near 0 is no bias."""
    orders = [np.arange(len(labels))]
    orders += [np.random.default_rng(seed).permutation(len(labels)) for seed in range(1, partitions)]
    exact = [top1(features["fp32"], labels, order) for order in orders]
    for variant, vectors in features.items():
        print(f"  {variant}: features moved by {_error(vectors, features['fp32'])}")
        scores = exact if variant == "fp32" else [top1(vectors, labels, order) for order in orders]
        for head in scores[0]:
            own = np.array([each[head] for each in scores])
            gaps = own - [each[head] for each in exact]
            print(
                f"    {head:13} own partition {own[0]:.1f}, mean {own.mean():.2f}. Gap: mean {gaps.mean():+.2f}, "
                f"mean size {abs(gaps).mean():.2f}, largest {abs(gaps).max():.1f}",
                flush=True,
            )


@torch.no_grad()
def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of image files with a training and a scored split")
    parser.add_argument("--encoder", default="hf:facebook/dinov2-small")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS[1:], default=VARIANTS[1:])
    parser.add_argument("--images", type=int, default=1000, help="of each split")
    parser.add_argument("--partitions", type=int, default=20)
    parser.add_argument("--features", type=Path, default=Path("work_dirs/rounding"), help="where they are kept")
    args = parser.parse_args(arguments)
    dataset = read_dataset("classes", args.data)
    assert dataset.eval is not None
    samples = [each for split in (dataset.train, dataset.eval) for each in evenly_spaced(split.samples, args.images)]
    paths = [Path(sample["img_path"]) for sample in samples]
    print(args.encoder)
    print_steps(args.encoder, paths)
    features = {variant: embed(args.encoder, variant, paths, args.features) for variant in ("fp32", *args.variants)}
    print_gaps(features, torch.tensor([sample["gt_label"] for sample in samples]), args.partitions)


if __name__ == "__main__":
    main()
