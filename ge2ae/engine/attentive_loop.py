"""The attention probe: one pass for the tokens, a grid of learning rates on most images, and the best one on all."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmengine.model import BaseModel
from mmengine.runner import Runner
from mmengine.structures import BaseDataElement
from torch.utils.data import DataLoader

from ge2ae.data.splits import held_out_indices
from ge2ae.engine.attentive_training import AttentiveTraining
from ge2ae.engine.features import offer_features
from ge2ae.engine.frozen import FrozenEncoder, in_batches
from ge2ae.engine.probe_loop import FrozenLoop, classified
from ge2ae.engine.tokens import SCORED, TRAINING, Tokens
from ge2ae.utils.console import log
from ge2ae.utils.errors import Diverged, UserError


class AttentiveLoop(FrozenLoop):
    def __init__(
        self,
        runner: Runner,
        dataloader: DataLoader[object],
        evaluator: object,
        fit_dataloader: dict[str, Any],
        seed: int = 0,
    ) -> None:
        """`seed` decides the probe's first weights and the order of the images."""
        super().__init__(runner, dataloader, evaluator, fit_dataloader)
        self.seed = seed

    def fit(self, model: BaseModel) -> Iterator[list[BaseDataElement]]:
        head, tokens = model.head, self._tokens(model)
        training, everything, rate = (
            AttentiveTraining(head, tokens, self.seed),
            range(self.train_size),
            head.candidates[0],
        )
        if len(head.candidates) > 1:
            if not (held := sorted(held_out_indices(tokens.features[TRAINING].labels.tolist()))):
                raise UserError("The learning rate is chosen on held-out images, which needs a class with two images.")
            probes = training.train(sorted(set(everything) - set(held)), head.candidates)
            head.candidate_scores = training.accuracies(probes, held)
            if all(score is None for score in head.candidate_scores):
                raise Diverged("Every learning rate diverged. Lower model.head.rates with --cfg-options.")
            log(f"The learning rate {(rate := head.chosen):g} does best on {len(held)} held-out training images.")
        probe = training.train(everything, [rate])
        if not all(tensor.isfinite().all() for tensor in probe):
            raise Diverged(f"The probe diverged at the learning rate {rate:g}. Lower model.head.rates.")
        head.restore({"mean": tokens.mean, "std": tokens.std, **probe._asdict()})

        share, labels = tokens.shares[SCORED], tokens.features[SCORED].labels
        batches = in_batches(range(len(share)), self.dataloader.batch_size)
        pairs = zip(tokens.batches(SCORED, batches), batches, strict=True)
        return (classified(model, batch, labels[[share[place] for place in places]]) for batch, places in pairs)

    def _tokens(self, model: BaseModel) -> Tokens:
        files: tuple[Path, ...] = tuple(filter(None, map(self.cache, (TRAINING, SCORED))))
        encoder, loaders = FrozenEncoder(model, self.precision), (self.fit_dataloader, self.dataloader)
        if tokens := self.shared.tokens.get(files):
            log("Using the tokens of the run before.")
            tokens.encoder, tokens.loaders = encoder, loaders
            self.seconds_saved += sum(tokens.seconds)
            return tokens
        self.shared.tokens.clear()
        tokens = Tokens(encoder, loaders, self.limits, self.shared.folder)
        for path, features, seconds in zip(files, tokens.features, tokens.seconds, strict=False):
            offer_features(features, seconds, path)
        self.shared.tokens |= {files: tokens} if files else {}
        return tokens
