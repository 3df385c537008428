"""The linear probe for segmentation, after CAPI (Darcet et al., 2025): its head, its regression and its loop.

The penalty acts on the weights of standardised features. A classifier is one matrix, (classes, C + 1), that acts on
the features as they are, with the bias last.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from mmengine.dist import broadcast, is_main_process
from mmengine.model import BaseModel
from mmengine.structures import BaseDataElement
from torch import Tensor

from ge2ae.data.labels.masks import ignored_label
from ge2ae.data.splitting import tuning_mask
from ge2ae.engine.dist import all_reduce_max, all_reduce_sum, shard_indices, shard_size
from ge2ae.evaluation.features import FrozenEncoder
from ge2ae.evaluation.gathering import TOKENS_ADVICE, check_finite_features
from ge2ae.evaluation.heads import FittedHead, check_positive, middle_of, sorted_grid
from ge2ae.evaluation.probe import FrozenLoop
from ge2ae.evaluation.token_cache import RowStore
from ge2ae.models.architecture import Grid
from ge2ae.utils.errors import ConfigError, DataError
from ge2ae.utils.logging import log_about_run, track_progress

#: On a CPU a chunk stays in the cache between its two products.
VALUES_AT_ONCE = {"cpu": 2**20, "cuda": 2**26}
#: A rough second derivative of the loss by a logit. It affects only how fast the fit converges.
CURVATURE = 0.02
TOLERANCE = 1e-5


class Ge2AEPatchHead(FittedHead):
    """A linear classifier on each patch of a feature map, as mmseg's `decode_head`. `Ge2AEPatchLoop` fits it.

    Its weights act on the features as they are, since the fit folds their standardisation in.

    Args:
        num_classes: The number of classes.
        penalties: The L2 penalty, or a grid of them from which held-out training images choose.
        max_patches: The most patches to fit. Beyond it, each training image gives an equal share of its patches.
        max_iterations: The most iterations of L-BFGS.
    """

    fitted = ("weight", "bias")
    setting = "L2 penalty"
    align_corners = False
    weight: Tensor  # (classes, C)
    bias: Tensor  # (classes,)

    def __init__(
        self, num_classes: int, penalties: float | Sequence[float], max_patches: int, max_iterations: int = 200
    ) -> None:
        super().__init__()
        check_positive("model.decode_head.max_patches", max_patches, int)
        check_positive("model.decode_head.max_iterations", max_iterations, int)
        self.candidates = sorted_grid("model.decode_head.penalties", penalties)
        self.num_classes = self.out_channels = num_classes
        self.max_patches = max_patches
        self.max_iterations = max_iterations

    def forward(self, feats: Sequence[Tensor]) -> Tensor:
        """Return the logits (B, classes, H, W) of the map (B, C, H, W) in `feats[-1]`."""
        return F.conv2d(feats[-1], self.weight[:, :, None, None], self.bias)

    def predict(self, feats: Sequence[Tensor], batch_img_metas: object = None, test_cfg: object = None) -> Tensor:
        """Return the logits on the grid of patches. The segmenter interpolates them once, to the image's own size."""
        return self(feats)


def patch_labels(mask: Tensor, grid: Grid, num_classes: int) -> Tensor:
    """Reduce a mask (H, W) to labels (patches,).

    A patch gets the commonest label of its pixels, or the ignored one unless at least half of them have a label.
    """
    ignore_index = ignored_label(num_classes)
    # The row and the column of the patch in which each pixel's centre lies.
    rows, columns = (
        (2 * torch.arange(pixels, device=mask.device) + 1) * patches // (2 * pixels)
        for pixels, patches in zip(mask.shape, grid, strict=True)
    )
    patch_of_pixel = rows[:, None] * grid[1] + columns
    bins = num_classes + 1  # The last counts the ignored pixels.
    pairs = patch_of_pixel * bins + mask.masked_fill(mask == ignore_index, num_classes)
    counts = pairs.flatten().bincount(minlength=grid[0] * grid[1] * bins).view(-1, bins)
    labelled = counts[:, :-1]
    ignored = counts[:, -1]
    return labelled.argmax(1).masked_fill(labelled.sum(1) < ignored.clamp(min=1), ignore_index)


class Patches(NamedTuple):
    """This rank's labelled patches.

    Attributes:
        store: Their features, each (C,).
        labels: (patches,) Their labels.
        first_held_out: The index at which those of the held-out images start.
    """

    store: RowStore
    labels: Tensor
    first_held_out: int

    def chunks(self, start: int, stop: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the features (n, C) and labels (n,) from `start` to `stop`, in chunks that suit the device."""
        values = VALUES_AT_ONCE["cpu" if self.labels.is_cpu else "cuda"]
        size = max(values // self.store.memory.shape[1], 1)
        for first, features in self.store.chunks(start, stop, size):
            yield features, self.labels[first : first + len(features)]


class PatchRegression:
    """Logistic regression on the patches of all ranks: the summed cross-entropy + penalty/2 · |W|².

    Args:
        patches: This rank's patches.
        head: Gives the number of classes and of iterations. It is not changed.
        with_held_out: Whether the held-out images' patches are fitted too.
    """

    def __init__(self, patches: Patches, head: Ge2AEPatchHead, with_held_out: bool) -> None:
        self.patches = patches
        self.classes = head.num_classes
        self.max_iterations = head.max_iterations
        self.stop = len(patches.labels) if with_held_out else patches.first_held_out
        width = patches.store.memory.shape[1]
        moments = torch.zeros(width + 1, width + 1, dtype=torch.float64, device=patches.labels.device)
        for features, _ in patches.chunks(0, self.stop):
            extended = F.pad(features.double(), (0, 1), value=1)
            moments += extended.T @ extended
        check_finite_features(all_reduce_sum(moments))
        self.count = moments[-1, -1].item()
        if not self.count or not (with_held_out or all_reduce_max(len(patches.labels) > self.stop)[0]):
            raise DataError(
                "Too few training images have a patch that is at least half labelled: some are needed to fit, and "
                "others to choose the penalty. Check the masks with `ge2ae check`."
            )
        self.mean = moments[-1, :-1] / self.count
        covariance = moments[:-1, :-1] / self.count - self.mean.outer(self.mean)
        variance = covariance.diagonal()
        self.std = torch.where(variance > 1e-12 * (1 + self.mean.square()), variance, 1).sqrt()
        self.spectrum, self.directions = torch.linalg.eigh(covariance / self.std.outer(self.std))

    def fit(self, penalty: float, start: Tensor | None) -> Tensor:
        """Return the classifier (classes, C + 1) for `penalty`, found from `start` or from zeros.

        Rank 0 runs L-BFGS and the others evaluate what it asks, so no rounding can make them disagree.
        """
        classifier = self.mean.new_zeros(self.classes, len(self.mean) + 1) if start is None else start.clone()
        if is_main_process():
            classifier = self._minimise(penalty / self.count, classifier)
            all_reduce_max(0)  # Tells the others that no evaluation follows.
        else:
            while all_reduce_max(0)[0]:
                self._loss_and_gradient(classifier)
        broadcast(classifier)
        return classifier

    def held_out_miou(self, classifier: Tensor) -> float:
        """Return a classifier's mIoU in percent, over the held-out patches and not over pixels."""
        pairs = self.patches.labels.new_zeros(self.classes**2)
        classifier = classifier.float()
        for features, labels in self.patches.chunks(self.patches.first_held_out, len(self.patches.labels)):
            predicted = F.linear(features, classifier[:, :-1], classifier[:, -1]).argmax(1)
            pairs += (labels * self.classes + predicted).bincount(minlength=len(pairs))
        confusion = all_reduce_sum(pairs).view(self.classes, -1).double()
        intersections = confusion.diagonal()
        unions = confusion.sum(0) + confusion.sum(1) - intersections
        return 100 * (intersections / unions).nanmean().item()

    def _minimise(self, penalty: float, start: Tensor) -> Tensor:
        """Run L-BFGS in whitened coordinates, where it reaches the same minimum in a fraction of the steps."""
        scales = (CURVATURE * self.spectrum.clamp(min=0) + penalty).rsqrt()
        basis = torch.block_diag((self.directions * scales).T / self.std, scales.new_tensor(1 / math.sqrt(CURVATURE)))
        basis[:-1, -1] = -basis[:-1, :-1] @ self.mean
        whitened = torch.linalg.solve(basis, start, left=False).contiguous()
        solver = torch.optim.LBFGS(
            [whitened],
            max_iter=self.max_iterations,
            tolerance_grad=TOLERANCE,
            tolerance_change=TOLERANCE**2,
            history_size=20,
            line_search_fn="strong_wolfe",
        )

        def objective() -> Tensor:
            all_reduce_max(1)  # Asks the other ranks for an evaluation.
            loss, gradient = self._loss_and_gradient(whitened @ basis)
            weights = whitened[:, :-1] * scales  # Those of standardised features, but for a rotation.
            whitened.grad = gradient @ basis.T + F.pad(penalty * weights * scales, (0, 1))
            return loss + penalty / 2 * weights.square().sum()

        solver.step(objective)
        return whitened @ basis

    def _loss_and_gradient(self, classifier: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean cross-entropy of rank 0's classifier over all ranks' patches, and its gradient."""
        broadcast(classifier)
        weight = classifier[:, :-1].float()
        bias = classifier[:, -1].float()
        # One collective sums both: the gradient (classes, C + 1), and the loss at the top of one more column.
        totals = classifier.new_zeros(self.classes, classifier.shape[1] + 1)
        for features, labels in self.patches.chunks(0, self.stop):
            errors = torch.addmm(bias[:, None], weight, features.T).log_softmax(0)  # (classes, patches)
            totals[0, -1] -= errors.gather(0, labels[None]).sum(dtype=torch.float64)
            errors.exp_().scatter_add_(0, labels[None], errors.new_full([1, len(labels)], -1))
            totals[:, :-2] += errors @ features
            totals[:, -2] += errors.sum(1)
        totals = all_reduce_sum(totals) / self.count
        return totals[0, -1], totals[:, :-1]


class Ge2AEPatchLoop(FrozenLoop):
    """Fits a `Ge2AEPatchHead` to the patches of the training images, and scores its masks.

    Args:
        runner: The runner, which mmengine passes.
        dataloader: The loader of the scored images.
        evaluator: The metrics.
        fit_dataloader: The config of the loader of the training images.
    """

    memory_advice = TOKENS_ADVICE

    def fit(self, model: BaseModel) -> Iterator[list[BaseDataElement]]:
        head = model.decode_head
        encoder = FrozenEncoder(model, self.precision)
        self.shared.free_tokens()
        is_held_out = tuning_mask(self.train_assignment.groups, [None] * self.train_size)
        held_out = set(is_held_out.nonzero()[0].tolist())
        patches = self._patches(encoder, head, held_out)
        penalty = middle_of(head.candidates)
        start = None
        if len(head.candidates) > 1 and held_out:
            start = _choose_penalty(head, patches)
            penalty = head.chosen
            log_about_run(f"The penalty {penalty:g} does best on {len(held_out)} held-out training images.")
        classifier = PatchRegression(patches, head, with_held_out=True).fit(penalty, start).float()
        head.restore({"weight": classifier[:, :-1].contiguous(), "bias": classifier[:, -1].contiguous()})
        return self.predictions(model)

    def _patches(self, encoder: FrozenEncoder, head: Ge2AEPatchHead, held_out: set[int]) -> Patches:
        """Encode this rank's training images, the held-out ones last, and keep their labelled patches."""
        shard = shard_indices(range(self.train_size))
        count = shard_size(self.train_size)
        rows = sorted(shard[:count], key=lambda row: row in held_out)
        quota = max(head.max_patches // self.train_size, 1)
        store = None
        labels = []
        # A rank without an image of its own encodes a repeated one, to learn the width, and keeps no patch of it.
        batches = encoder.encode_rows(self.fit_dataloader, rows or shard[count:])
        images = (pair for outputs, samples in batches for pair in zip(outputs[-1], samples, strict=True))
        for position, (features, sample) in enumerate(images):
            truth = patch_labels(sample.gt_sem_seg.data[0], features.shape[1:], head.num_classes)
            if store is None:
                store = self._open_store(features[:, 0, 0], images=len(rows), quota=quota, patches=len(truth))
            chosen = (truth != ignored_label(head.num_classes)).nonzero()[:, 0] if rows else truth[:0]
            if len(chosen) > quota:
                generator = torch.Generator().manual_seed(rows[position])
                chosen = chosen[torch.randperm(len(chosen), generator=generator)[:quota]]
            store.append(features.flatten(1).T[chosen])
            labels.append(truth[chosen])
        assert store is not None
        first_held_out = sum(len(kept) for row, kept in zip(rows, labels, strict=False) if row not in held_out)
        return Patches(store, torch.cat(labels), first_held_out)

    def _open_store(self, like: Tensor, images: int, quota: int, patches: int) -> RowStore:
        """Make room for `quota` of the `patches` of each image, or refuse on every rank."""
        needed = images * min(quota, patches)
        store = RowStore(like, needed, self.limits, self.shared.folder)
        if all_reduce_max(store.capacity < needed)[0]:
            raise ConfigError(
                f"The patches of each process take {needed * store.row_bytes / 1e9:.2g} GB, and there is room for "
                f"{store.summary}. Raise token_cache.disk_gb, set token_cache.folder, or lower "
                "model.decode_head.max_patches."
            )
        part = f"{quota} of each image's {patches} patches are" if quota < patches else "Every labelled patch is"
        log_about_run(f"{part} fitted. Those of each process take at most {store.summary}.")
        return store

    def predictions(self, model: BaseModel) -> Iterator[list[BaseDataElement]]:
        """Predict one image at a time, since the logits of a whole batch at the masks' size could fill the memory."""
        encoder = FrozenEncoder(model, self.precision)
        for outputs, samples in encoder.encode_rows(self.dataloader, list(self.dataloader.sampler)):
            for logits, sample in zip(model.decode_head(outputs), samples, strict=True):
                (predicted,) = model.postprocess_result(logits[None], [sample])
                del predicted.seg_logits
                yield [predicted]


def _choose_penalty(head: Ge2AEPatchHead, patches: Patches) -> Tensor:
    """Set the head's `candidate_scores` on the held-out patches, and return the classifier of the best penalty.

    Each fit starts from that of the next stronger penalty.
    """
    regression = PatchRegression(patches, head, with_held_out=False)
    fits = {}
    classifier = None
    for penalty in track_progress(head.candidates[::-1], "penalties", len(head.candidates)):
        classifier = regression.fit(penalty, classifier)
        fits[penalty] = classifier
    head.candidate_scores = [regression.held_out_miou(fits[penalty]) for penalty in head.candidates]
    return fits[head.chosen]
