"""Covariances over any number of images, in memory that does not depend on that number."""

import torch
from torch import Tensor


class Comoment:
    """Σ (x - x̄)(y - ȳ)ᵀ, merged batch by batch as Chan et al. do it, so that a large mean cancels no digits."""

    def __init__(self) -> None:
        self.count = 0
        self.total = self.mean_x = self.mean_y = torch.zeros(())

    def add(self, x: Tensor, y: Tensor) -> None:
        """(B, C₁) and (B, C₂), with a row for each image."""
        if not self.count:
            self.total = x.new_zeros(x.shape[1], y.shape[1])
        shift_x, shift_y = x.mean(0) - self.mean_x, y.mean(0) - self.mean_y
        share = len(x) / (self.count + len(x))
        self.total.addmm_((x - x.mean(0)).T, y - y.mean(0)).addr_(shift_x, shift_y, alpha=self.count * share)
        self.mean_x, self.mean_y = self.mean_x + share * shift_x, self.mean_y + share * shift_y
        self.count += len(x)
