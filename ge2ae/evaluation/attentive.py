"""The attention probe, after "Attention, Please!" (Psomas et al., 2025): its head, its training and its loop.

Learned queries are scored directly against the tokens. What each one pools is projected to its share of the width,
and a linear classifier reads the shares side by side. There is no key projection and no MLP.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import ge2ae.compat  # noqa: F401

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.dist import all_reduce_params, get_dist_info
from mmengine.model import BaseModel
from mmengine.runner import Runner
from mmengine.structures import BaseDataElement
from mmpretrain.models import ClsHead
from torch import Tensor
from torch.utils.data import DataLoader

from ge2ae.data.splitting import tuning_mask
from ge2ae.engine.devices import DTYPES
from ge2ae.engine.dist import all_reduce_sum, run_on_rank_zero
from ge2ae.evaluation.cross_validation import OutOfFoldScores, iter_folds
from ge2ae.evaluation.feature_cache import store_embeddings
from ge2ae.evaluation.features import FrozenEncoder, in_batches
from ge2ae.evaluation.gathering import TOKENS_ADVICE
from ge2ae.evaluation.heads import FittedHead, check_positive, image_weights, middle_of, sorted_grid
from ge2ae.evaluation.probe import FrozenLoop, predict_samples
from ge2ae.evaluation.token_cache import SCORED, TRAINING, TokenCache
from ge2ae.utils.errors import Diverged
from ge2ae.utils.logging import Progress, detail, log_about_run

#: The share of the steps that warm up.
WARMUP = 0.1


class Probes(NamedTuple):
    """The weights of G probes, one for each learning rate, which see the same tokens in one product.

    Each has Q queries for tokens of width C, and projects what a query pools to D = ceil(C / Q) values.
    """

    queries: Tensor  # (G, Q, C)
    values: Tensor  # (G, Q, C, D)
    weight: Tensor  # (G, Q·D, classes)
    bias: Tensor  # (G, 1, classes)

    @classmethod
    def untrained(cls, queries: int, width: int, classes: int, generator: torch.Generator) -> "Probes":
        """Draw the weights of one probe, whose attention starts close to the mean."""
        share = math.ceil(width / queries)
        return cls(
            0.02 * torch.randn(1, queries, width, generator=generator),
            torch.randn(1, queries, width, share, generator=generator) / math.sqrt(width),
            torch.zeros(1, queries * share, classes),
            torch.zeros(1, 1, classes),
        )

    def logits(self, tokens: Tensor, mean: Tensor, std: Tensor) -> Tensor:
        """Return the logits (G, B, classes) of tokens (B, N, C), as if `mean` and `std` (C,) had standardised them.

        The scores leave the mean out, since the softmax is blind to it.
        """
        queries = self.queries.flatten(0, 1) / (std * math.sqrt(self.queries.shape[2]))
        attention = (tokens @ queries.T).softmax(1)  # (B, N, G·Q)
        pooled = ((attention.mT @ tokens - mean) / std).unflatten(1, self.queries.shape[:2])  # (B, G, Q, C)
        return torch.einsum("bgqc,gqcd->gbqd", pooled, self.values).flatten(2) @ self.weight + self.bias


class Ge2AEAttentiveHead(FittedHead, ClsHead):
    """The attention probe's weights and the recipe that trains them. `Ge2AEAttentiveLoop` fits it.

    Args:
        num_classes: The number of classes.
        rates: The learning rate, or a grid of them from which held-out training images choose.
        num_queries: The number of learned queries.
        epochs: The number of passes over the training images.
        min_steps: A small training set gets more epochs, to reach this many steps.
        batch_size: The batch size over all devices.
        weight_decay: AdamW's weight decay.
        balanced: Whether each class weighs the same, in the loss and in the choice of the rate.
    """

    fitted = ("mean", "std", *Probes._fields)
    setting = "learning rate"

    def __init__(
        self,
        num_classes: int,
        rates: float | Sequence[float],
        num_queries: int = 16,
        epochs: int = 10,
        min_steps: int = 300,
        batch_size: int = 128,
        weight_decay: float = 0.05,
        balanced: bool = False,
    ) -> None:
        super().__init__()
        counts = {"num_queries": num_queries, "epochs": epochs, "min_steps": min_steps, "batch_size": batch_size}
        for name, count in counts.items():
            check_positive(name, count, int)
        if weight_decay != 0:
            check_positive("weight_decay", weight_decay)
        self.num_classes = num_classes
        self.candidates = sorted_grid("rates", rates)
        self.num_queries = num_queries
        self.epochs = epochs
        self.min_steps = min_steps
        self.batch_size = batch_size
        self.weight_decay = weight_decay
        self.balanced = balanced

    def forward(self, feats: tuple[Tensor, ...]) -> Tensor:
        """Return the logits (B, classes) of the tokens (B, N, C) in `feats[-1]`."""
        mean, std, *probe = map(self.get_buffer, self.fitted)
        return Probes(*probe).logits(feats[-1], mean, std)[0]


class AttentiveTrainer:
    """Trains and scores probes on the training split's tokens. Each rank computes on the images that it holds.

    Args:
        head: Gives the recipe. It is not changed.
        tokens: This rank's tokens.
        seed: Decides the probes' first weights and the order of the images.
    """

    def __init__(self, head: Ge2AEAttentiveHead, tokens: TokenCache, seed: int) -> None:
        self.head = head
        self.tokens = tokens
        self.seed = seed

    @torch.enable_grad()
    def train(self, rows: Sequence[int], rates: Sequence[float]) -> Probes:
        """Train one probe for each rate on the images in `rows`, all from the same weights.

        The optimiser is AdamW, with a linear warm-up and a cosine decay.
        """
        head = self.head
        mean = self.tokens.mean
        std = self.tokens.std
        generator = torch.Generator().manual_seed(self.seed)
        start = Probes.untrained(head.num_queries, len(mean), head.num_classes, generator)
        probes = [[tensor.to(mean.device, copy=True).requires_grad_() for tensor in start] for _ in rates]
        groups = [{"params": probe, "lr": rate} for probe, rate in zip(probes, rates, strict=True)]
        optimizer = torch.optim.AdamW(groups, weight_decay=head.weight_decay, fused=True)
        batches = self._shuffled_batches(rows)
        weights = self._class_weights(rows)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate_factor(step, len(batches)))
        progress = Progress(f"{len(rates)} probes, step" if len(rates) > 1 else "the probe, step", len(batches))
        for step, (tokens, labels) in enumerate(self._local_batches(batches)):
            optimizer.zero_grad()
            logits = _concatenate(probes).logits(tokens, mean, std)
            loss = F.cross_entropy(logits.flatten(0, 1), labels.repeat(len(rates)), weights, reduction="sum")
            (loss / len(batches[step])).backward()
            all_reduce_params([tensor.grad for probe in probes for tensor in probe])
            optimizer.step()
            schedule.step()
            progress.update(step + 1)
        return Probes(*(tensor.detach() for tensor in _concatenate(probes)))

    @torch.no_grad()
    def accuracies(self, probes: Probes, rows: Sequence[int]) -> list[float | None]:
        """Return each probe's accuracy on the images in `rows` in percent, or `None` if it has diverged."""
        correct = self.tokens.mean.new_zeros(len(probes.bias), dtype=torch.float64)
        weights = self._class_weights(rows).double()
        for tokens, labels in self._local_batches(in_batches(rows, self.head.batch_size)):
            logits = probes.logits(tokens, self.tokens.mean, self.tokens.std)
            hits = (logits.argmax(2) == labels) * weights[labels]  # (G, B)
            correct += torch.where(logits.isfinite().all(2), hits, math.nan).sum(1)
        counts = all_reduce_sum(correct).tolist()
        return [None if math.isnan(count) else round(100 * count / len(rows), 4) for count in counts]

    def _class_weights(self, rows: Sequence[int]) -> Tensor:
        labels = self.tokens.features[TRAINING].labels[list(rows)]
        weights = self.tokens.mean.new_zeros(self.head.num_classes)
        return weights.scatter_(0, labels, image_weights(labels, self.head.balanced))

    def _shuffled_batches(self, rows: Sequence[int]) -> list[Sequence[int]]:
        """Cut whole batches from one stream of shuffled epochs."""
        size = min(self.head.batch_size, len(rows))
        steps = max(math.ceil(self.head.epochs * len(rows) / size), self.head.min_steps)
        epochs = math.ceil(steps * size / len(rows))
        generator = np.random.default_rng(self.seed)
        stream = np.concatenate([generator.permutation(np.asarray(rows)) for _ in range(epochs)])
        return list(stream[: steps * size].reshape(steps, size))

    def _local_batches(self, batches: Sequence[Sequence[int]]) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the tokens and labels of the images in each batch that this rank holds, which may be none."""
        rank, ranks = get_dist_info()
        labels = self.tokens.features[TRAINING].labels
        local_rows = [np.sort(rows[rows % ranks == rank]) for rows in map(np.asarray, batches)]
        positions = [rows // ranks for rows in local_rows]
        for rows, tokens in zip(local_rows, self.tokens.batches(TRAINING, positions), strict=True):
            yield tokens, labels[torch.from_numpy(rows)]


def _concatenate(probes: list[list[Tensor]]) -> Probes:
    return Probes(*map(torch.cat, zip(*probes, strict=True)))


def rate_factor(step: int, steps: int) -> float:
    """Return the share of the learning rate that a linear warm-up and a cosine decay give a step."""
    return min((step + 1) / math.ceil(WARMUP * steps), 1) * (1 + math.cos(math.pi * step / steps)) / 2


class Ge2AEAttentiveLoop(FrozenLoop):
    """Computes the tokens once, trains a `Ge2AEAttentiveHead` on them, and scores it.

    Args:
        runner: The runner, which mmengine passes.
        dataloader: The loader of the scored images.
        evaluator: The metrics.
        fit_dataloader: The config of the loader of the training images.
        seed: Decides the probe's first weights and the order of the images.
    """

    memory_advice = TOKENS_ADVICE

    def __init__(
        self,
        runner: Runner,
        dataloader: DataLoader[object],
        evaluator: object,
        fit_dataloader: dict[str, Any],
        seed: int = 0,
    ) -> None:
        super().__init__(runner, dataloader, evaluator, fit_dataloader)
        self.seed = seed

    def fit(self, model: BaseModel) -> Iterator[list[BaseDataElement]]:
        tokens = self._tokens(model)
        all_rows = np.arange(self.train_size)
        if self.cross_validates:
            scores = self._cross_validate(model, tokens)
            self._fit_head(model.head, tokens, all_rows)
            return scores.predictions(list(self.dataloader.sampler))
        self._fit_head(model.head, tokens, all_rows)
        return self._cached_predictions(model, tokens)

    def predictions(self, model: BaseModel) -> Iterator[list[BaseDataElement]]:
        encoder = FrozenEncoder(model, self.precision)
        for outputs, samples in encoder.encode_rows(self.dataloader, list(self.dataloader.sampler)):
            tokens = outputs[-1].to(DTYPES[self.precision]).float()  # Rounded as in the token cache.
            yield predict_samples(model, tokens, torch.cat([sample.gt_label for sample in samples]))

    def _cached_predictions(self, model: BaseModel, tokens: TokenCache) -> Iterator[list[BaseDataElement]]:
        shard = tokens.shards[SCORED]
        labels = tokens.features[SCORED].labels
        batches = in_batches(range(len(shard)), self.dataloader.batch_size)
        for batch_tokens, positions in zip(tokens.batches(SCORED, batches), batches, strict=True):
            rows = [shard[position] for position in positions]
            yield predict_samples(model, batch_tokens, labels[rows])

    def _cross_validate(self, model: BaseModel, tokens: TokenCache) -> OutOfFoldScores:
        """Fit the head without each fold, and score that fold. Each rank scores the images whose tokens it holds."""
        rank, ranks = get_dist_info()
        split = SCORED if self.scored_train_rows is None else TRAINING
        # The row of each scored image within `split`.
        rows = np.array(self.scored_train_rows or range(len(self.scored_assignment.groups)))
        labels = tokens.features[split].labels[rows]
        scores = OutOfFoldScores(labels, self.scored_assignment.folds, model.head.num_classes)
        for train_rows, scored_rows in iter_folds(self.train_assignment, self.scored_assignment):
            self._fit_head(model.head, tokens, train_rows)
            is_local = rows[scored_rows] % ranks == rank
            batches = in_batches(scored_rows[is_local].tolist(), self.dataloader.batch_size)
            positions = [rows[batch] // ranks for batch in batches]
            for batch, batch_tokens in zip(batches, tokens.batches(split, positions), strict=True):
                scores.add(batch, model.head((batch_tokens,)))
        scores.gather()
        return scores

    def _fit_head(self, head: Ge2AEAttentiveHead, tokens: TokenCache, rows: np.ndarray) -> None:
        """Choose the learning rate on a held-out part of `rows`, and then train on all of them."""
        trainer = AttentiveTrainer(head, tokens, self.seed)
        rate = middle_of(head.candidates)
        labels = tokens.features[TRAINING].labels[rows].tolist()
        held_out = tuning_mask(self.train_assignment.groups[rows], labels)
        head.candidate_scores = ()
        if len(head.candidates) > 1 and held_out.any():
            probes = trainer.train(rows[~held_out].tolist(), head.candidates)
            head.candidate_scores = trainer.accuracies(probes, rows[held_out].tolist())
            if all(score is None for score in head.candidate_scores):
                raise Diverged("Every learning rate diverged. Lower model.head.rates with --cfg-options.")
            rate = head.chosen
            log_about_run(f"The learning rate {rate:g} does best on {held_out.sum()} held-out training images.")
        probe = trainer.train(rows.tolist(), [rate])
        if not all(tensor.isfinite().all() for tensor in probe):
            raise Diverged(f"The probe diverged at the learning rate {rate:g}. Lower model.head.rates.")
        head.restore({"mean": tokens.mean, "std": tokens.std, **probe._asdict()})

    def _tokens(self, model: BaseModel) -> TokenCache:
        """Reuse the tokens of the run before, or else compute them, and cache the embeddings that come with them."""
        loaders = [self.fit_dataloader]
        if self.scores and self.scored_train_rows is None:
            loaders.append(self.dataloader)
        keys = [self.image_keys(split) for split in range(len(loaders))]
        key = tuple((self.entry(each, *self.layers.variant), each.labelled) for each in keys if each)
        encoder = FrozenEncoder(model, self.precision)
        if key in self.shared.tokens:
            detail("Using the tokens of the run before.")
            tokens = self.shared.tokens[key]
            tokens.encoder = encoder
            tokens.loaders = loaders
            self.seconds_saved += sum(tokens.seconds)
            return tokens
        self.shared.free_tokens()
        tokens = TokenCache(encoder, loaders, self.limits, self.shared.folder)
        for each, features, seconds in zip(keys, tokens.features, tokens.seconds, strict=True):
            if each:
                entry = self.entry(each, *self.layers.variant)
                run_on_rank_zero(partial(store_embeddings, entry, each, features.vectors, seconds))
        if all(keys):
            self.shared.tokens[key] = tokens
        return tokens
