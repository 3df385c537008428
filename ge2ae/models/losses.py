"""The two kinds of term in Eq. 5. Both compute in fp32 under any autocast."""

import torch
from torch import Tensor, nn

from ge2ae.models.fourier import at_least_fp32

#: Readings of Eqs. 6–8, from the weakest. `docs/method.md` compares them.
SCALES = ("focal", "orthonormal", "literal")


def masked_mse(error: Tensor, masked: Tensor) -> Tensor:
    """The mean square of `error` (B, N, 3p²) over the patches that `masked` (B, N) marks."""
    return (at_least_fp32(error).square().mean(-1) * masked).sum() / masked.sum()


def focal_frequency(error: Tensor, beta: float, scale: str = "focal") -> Tensor:
    """Eqs. 6–8 of an image error (B, C, H, W). The scale `focal` is that of Jiang et al., who define the loss.

    FFT(P) - FFT(G) is FFT(P - G), and the error is real, so half of one spectrum is enough.
    """
    spectrum = torch.fft.rfft2(at_least_fp32(error), norm="backward" if scale == "literal" else "ortho")
    power = spectrum.real.square() + spectrum.imag.square()
    with torch.no_grad():
        peak = power.amax((-2, -1), keepdim=True).clamp_min(torch.finfo(power.dtype).tiny)
        weight = (power / peak if scale == "focal" else power).pow(beta / 2)
        # These columns stand for their mirror images too. An odd width has no Nyquist column.
        weight[..., 1 : (error.shape[-1] + 1) // 2] *= 2
    return (weight * power).sum() / error.numel()


class FocalFrequencyLoss(nn.Module):
    """The focal frequency loss between two batches of images, (B, C, H, W)."""

    def __init__(self, beta: float = 1.0, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.beta, self.loss_weight = beta, loss_weight

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return self.loss_weight * focal_frequency(at_least_fp32(prediction) - target, self.beta)
