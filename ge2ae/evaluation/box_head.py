"""The head of `frozen-det`: mmdet's FCOS (Tian et al., 2019) on one level, the same for every encoder.

Its boxes lie in the *frame*: the encoder's input, stretched to a whole number of the head's cells.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import ge2ae.compat  # noqa: F401

import torch
import torch.nn.functional as F
from mmdet.models.dense_heads import FCOSHead
from mmengine import ConfigDict
from mmengine.model import initialize
from mmengine.structures import BaseDataElement, InstanceData
from torch import Tensor, nn
from torchvision.ops import batched_nms, sigmoid_focal_loss

from ge2ae.evaluation.heads import FittedHead, check_positive
from ge2ae.utils.errors import ConfigError

#: The side of a cell in the frame, whatever the encoder's own stride.
STRIDE = 8
NORM_GROUPS = 8
#: An untrained head's distance from a cell to each side of its box.
FIRST_DISTANCE = 3 * STRIDE
#: A logit that has no loss as background.
SURE_BACKGROUND = -100.0
KEY = "model.bbox_head"


class Objects(NamedTuple):
    """The labels of one training image, in the frame.

    Attributes:
        scored: The `bboxes` and `labels` of the objects to find.
        ignored: Those of its crowds and difficult objects.
    """

    scored: InstanceData
    ignored: InstanceData


class PlainFocalLoss(nn.Module):
    """The focal loss in plain PyTorch. On a GPU, mmdet's own calls a compiled operator of mmcv."""

    def forward(self, logits: Tensor, labels: Tensor, avg_factor: Tensor | float) -> Tensor:
        """Return the loss of logits (N, classes). The background's label is the number of classes."""
        targets = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
        return sigmoid_focal_loss(logits, targets.to(logits.dtype), reduction="sum") / avg_factor


class Ge2AEBoxHead(FittedHead, FCOSHead):
    """A light detector on one feature map, and the recipe that trains it. `Ge2AEBoxLoop` fits it.

    Args:
        num_classes: The number of classes.
        image_size: The side of the encoder's input, which decides the number of cells.
        width: The number of channels of each cell.
        convs: The number of hidden 3×3 convolutions, for the classes and for the boxes each.
        rate: AdamW's learning rate.
        weight_decay: AdamW's weight decay.
        dropout: The share of the encoder's channels that a training image loses in a step.
        batch_size: The batch size, with any number of devices.
        epochs: The number of passes over the training images.
        min_steps: A small training set gets more epochs, to reach this many steps.
        train_cfg: Unused. mmdet's detector passes it.
        test_cfg: The model's `score_thr`, `nms_pre`, `nms.iou_threshold` and `max_per_img`, which it passes too.
    """

    fitted = ("mean", "gain", "weight", "bias")
    mean: Tensor  # (C, 1, 1)
    gain: Tensor  # (C, 1, 1)
    weight: Tensor  # (width · factor², C, 1, 1)
    bias: Tensor  # (width · factor²,)
    # FCOS's own.
    num_classes: int
    in_channels: int
    conv_reg: Any
    test_cfg: ConfigDict

    def __init__(
        self,
        num_classes: int,
        image_size: int,
        width: int = 32,
        convs: int = 1,
        rate: float = 1e-2,
        weight_decay: float = 0.05,
        dropout: float = 0.1,
        batch_size: int = 8,
        epochs: int = 8,
        min_steps: int = 300,
        train_cfg: ConfigDict | None = None,
        test_cfg: ConfigDict | None = None,
    ) -> None:
        counts = {"width": width, "convs": convs, "batch_size": batch_size, "epochs": epochs, "min_steps": min_steps}
        for name, count in counts.items():
            check_positive(f"{KEY}.{name}", count, int)
        check_positive(f"{KEY}.rate", rate)
        if weight_decay != 0:
            check_positive(f"{KEY}.weight_decay", weight_decay)
        if not isinstance(dropout, int | float) or not 0 <= dropout < 1:
            raise ConfigError(f"{KEY}.dropout is {dropout!r}. Give a number from 0 to below 1.")
        groups = math.gcd(NORM_GROUPS, width)
        super().__init__(
            num_classes,
            in_channels=width,
            feat_channels=width,
            stacked_convs=convs,
            strides=[STRIDE],
            regress_ranges=[(-1, math.inf)],
            center_sampling=True,
            centerness_on_reg=True,
            loss_bbox={"type": "GIoULoss"},
            norm_cfg={"type": "GN", "num_groups": groups},
            test_cfg=test_cfg,
        )
        self.loss_cls = PlainFocalLoss()
        self.norm = nn.GroupNorm(groups, width)
        self.requires_grad_(False)  # So the runner does not wrap the model for a training of its own.
        self.cells = math.ceil(image_size / STRIDE)
        self.rate = rate
        self.weight_decay = weight_decay
        self.dropout = dropout
        self.batch_size = batch_size
        self.epochs = epochs
        self.min_steps = min_steps

    def reset(self, mean: Tensor, gain: Tensor, grid: Sequence[int]) -> None:
        """Draw the first weights, for maps on `grid` that `mean` and `gain` (C,) standardise."""
        factor = math.ceil(self.cells / min(grid))
        projection = nn.Conv2d(len(mean), self.in_channels * factor**2, 1).to(mean.device).requires_grad_(False)
        standardisation = {"mean": mean[:, None, None], "gain": gain[:, None, None]}
        self.restore(standardisation | {name: tensor.data for name, tensor in projection.named_parameters()})
        initialize(self, self.init_cfg)
        nn.init.constant_(self.conv_reg.bias, math.log(FIRST_DISTANCE))

    def forward(self, feats: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        """Return FCOS's logits, distances and centre-ness for the map (B, C, h, w) in `feats[-1]`.

        Each of the map's cells is projected to factor × factor finer ones, so a coarse map can place small objects.
        """
        maps = F.dropout2d((feats[-1] - self.mean) * self.gain, self.dropout, self.training)
        factor = math.isqrt(len(self.weight) // self.in_channels)
        maps = F.pixel_shuffle(F.conv2d(maps, self.weight, self.bias), factor)
        if maps.shape[2:] != (self.cells, self.cells):
            maps = F.interpolate(maps, (self.cells, self.cells), mode="bilinear")
        return super().forward((F.relu(self.norm(maps)),))

    def objects(self, sample: BaseDataElement) -> Objects:
        """Move a training image's boxes into the frame."""
        scale = torch.tensor(self._frame_scale(sample) * 2)
        scored = sample.gt_instances.cpu()
        ignored = sample.ignored_instances.cpu()
        return Objects(
            InstanceData(bboxes=reach_a_cell(scored.bboxes * scale, self.cells), labels=scored.labels),
            InstanceData(bboxes=ignored.bboxes * scale, labels=ignored.labels),
        )

    def batch_loss(self, maps: Tensor, images: Sequence[Objects]) -> Tensor:
        """Return FCOS's loss of the maps (B, C, h, w). A crowd is no background for its class, as in the score."""
        (logits,), distances, centreness = self((maps,))
        if any(len(each.ignored) for each in images):
            is_ignored = torch.stack([self._covered(each.ignored) & ~self._covered(each.scored) for each in images])
            logits = logits.masked_fill(is_ignored, SURE_BACKGROUND)
        losses = FCOSHead.loss_by_feat(self, [logits], distances, centreness, [each.scored for each in images], [])
        return torch.stack(list(losses.values())).sum()

    def predict(
        self, feats: Sequence[Tensor], batch_data_samples: Sequence[BaseDataElement], rescale: bool = True
    ) -> list[InstanceData]:
        """Return each image's detections, in its own pixels or without `rescale` in those of the encoder's input."""
        frames = []
        for sample in batch_data_samples:
            across, down = self._frame_scale(sample)
            height, width = sample.img_shape
            resized = sample.scale_factor if rescale else (1, 1)
            scale = (across * resized[0], down * resized[1])
            frames.append({"img_shape": (height * down, width * across), "scale_factor": scale})
        candidates = FCOSHead.predict_by_feat(self, *self(feats), batch_img_metas=frames, rescale=True, with_nms=False)
        return [self._suppress(each) for each in candidates]

    def _suppress(self, found: InstanceData) -> InstanceData:
        """Keep the best of the boxes that overlap, by torchvision's operator in place of mmcv's."""
        kept = batched_nms(found.bboxes, found.scores, found.labels, self.test_cfg.nms.iou_threshold)
        found = found[kept[: self.test_cfg.max_per_img]]
        found.scores = found.scores.sqrt()  # mmdet leaves the product of two scores, which few thresholds would pass.
        return found

    def _frame_scale(self, sample: BaseDataElement) -> tuple[float, float]:
        """Return the factors, across and down, from the encoder's input to the frame."""
        height, width = sample.batch_input_shape
        return self.cells * STRIDE / width, self.cells * STRIDE / height

    def _covered(self, objects: InstanceData) -> Tensor:
        """Return (classes, cells, cells): whether a cell's centre lies in a box of that class."""
        centres = (torch.arange(self.cells, device=objects.bboxes.device) + 0.5) * STRIDE
        left, top, right, bottom = objects.bboxes.T[:, :, None]
        inside = ((top < centres) & (centres < bottom))[:, :, None] & ((left < centres) & (centres < right))[:, None]
        counts = centres.new_zeros(self.num_classes, self.cells, self.cells)
        return counts.index_add_(0, objects.labels, inside.float()) > 0


def reach_a_cell(boxes: Tensor, cells: int) -> Tensor:
    """Extend each box (N, 4) to a pixel beyond the nearest cell's centre. FCOS learns nothing of one that has none."""
    middles = (boxes[:, :2] + boxes[:, 2:]) / 2
    centres = ((middles // STRIDE).clamp(0, cells - 1) + 0.5) * STRIDE
    return torch.cat([boxes[:, :2].minimum(centres - 1), boxes[:, 2:].maximum(centres + 1)], dim=1)
