"""The Fourier Spectrum Perceiver: a learned filter on the 2-D spectrum of a grid of tokens."""

import math
from functools import lru_cache

import torch
import torch.nn.functional as F
from timm.layers import DropPath, Mlp
from torch import Tensor, nn

from ge2ae.models.architecture import Grid

# The matrix form costs N² for N tokens, and the FFT N log N.
MAX_HARTLEY_TOKENS = 1024


def at_least_fp32(tensor: Tensor) -> Tensor:
    """Promote a half-precision tensor to fp32, for FFTs and losses.

    Half-precision cuFFT takes only powers of two, so neither 14 nor 224.
    """
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


@lru_cache(maxsize=8)
@torch.inference_mode(False)  # The cached matrix may serve training later.
def hartley_matrix(grid: Grid, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the orthonormal 2-D Hartley transform as an (N, N) matrix, which is its own inverse."""
    rows, columns = torch.cartesian_prod(torch.arange(grid[0]), torch.arange(grid[1])).double().unbind(1)
    angle = 2 * math.pi * (rows.outer(rows) / grid[0] + columns.outer(columns) / grid[1])
    return ((angle.cos() + angle.sin()) / math.sqrt(len(angle))).to(device, dtype)


@torch.compiler.assume_constant_result
def _constant_hartley_matrix(grid: Grid, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return `hartley_matrix` as a constant. The compiler would trace through the cache, and build it in each step."""
    return hartley_matrix(grid, dtype, device)


def _hermitian(half_filter: Tensor, grid: Grid) -> Tensor:
    """View a filter (H, W // 2 + 1, C, 2) as complex, with the columns that mirror themselves made Hermitian.

    A CPU's inverse FFT ignores the rest of those columns, and cuFFT's result is then undefined.
    """
    real, imaginary = half_filter.unbind(-1)
    mirrored = torch.stack([real, -imaginary], dim=-1).flip(0).roll(1, 0)
    columns = torch.arange(half_filter.shape[1], device=half_filter.device)
    mirrors_itself = (columns == 0) | (2 * columns == grid[1])
    hermitian = torch.where(mirrors_itself[:, None, None], (half_filter + mirrored) / 2, half_filter)
    return torch.view_as_complex(hermitian)


class FourierFilter(nn.Module):
    """A learned filter Ω on a grid of tokens: Real(IFFT(Ω ⊙ FFT(x))).

    Args:
        grid: The rows and columns of the tokens.
        width: The number of channels, each of which has its own filter.
        complex_filter: Whether Ω is GFNet's complex half-spectrum, and not a real whole one.
    """

    def __init__(self, grid: Grid, width: int, complex_filter: bool = False) -> None:
        super().__init__()
        self.grid = grid
        self.complex_filter = complex_filter
        if complex_filter:
            self.complex_weight = nn.Parameter(0.02 * torch.randn(grid[0], grid[1] // 2 + 1, width, 2))
        else:
            self.weight = nn.Parameter(0.02 * torch.randn(*grid, width))

    def complex_weight_for(self, grid: Grid) -> Tensor:
        """Return the complex filter for `grid`, (H, W // 2 + 1, C, 2).

        It is resized as GFNet's authors do it: the stored half-spectrum, unshifted, with its corners aligned.
        """
        if grid == self.grid:
            return self.complex_weight
        planes = self.complex_weight.permute(3, 2, 0, 1)  # (2, C, H, W // 2 + 1)
        size = (grid[0], grid[1] // 2 + 1)
        return F.interpolate(planes, size, mode="bicubic", align_corners=True).permute(2, 3, 1, 0).contiguous()

    def forward(self, tokens: Tensor, grid: Grid | None = None) -> Tensor:
        """Filter tokens, (B, N, C). Only a complex filter takes another `grid` than its own."""
        if self.complex_filter:
            grid = grid or self.grid
            return self._by_fft(tokens, _hermitian(self.complex_weight_for(grid), grid), grid)
        # Keeping the real part cancels all but the point-symmetric part of Ω, (Ω[k] + Ω[-k]) / 2.
        symmetric = (self.weight + self.weight.flip(0, 1).roll((1, 1), (0, 1))) / 2
        if tokens.shape[1] > MAX_HARTLEY_TOKENS:
            return self._by_fft(tokens, symmetric[:, : self.grid[1] // 2 + 1], self.grid)
        # A symmetric filter acts alike on the Hartley spectrum, which is real and so can be bf16.
        hartley = _constant_hartley_matrix(self.grid, tokens.dtype, tokens.device).expand(len(tokens), -1, -1)
        spectrum = torch.bmm(hartley, tokens)
        return torch.bmm(hartley, spectrum * symmetric.flatten(0, 1).to(spectrum.dtype))

    def _by_fft(self, tokens: Tensor, half_filter: Tensor, grid: Grid) -> Tensor:
        spectrum = torch.fft.rfft2(at_least_fp32(tokens).unflatten(1, grid), dim=(1, 2), norm="ortho")
        return torch.fft.irfft2(spectrum * half_filter, s=grid, dim=(1, 2), norm="ortho").flatten(1, 2)


class FourierBlock(nn.Module):
    """A ViT block with a `FourierFilter` in place of attention.

    Args:
        grid: The rows and columns of the tokens.
        width: The number of channels.
        complex_filter: Whether the filter is complex, as in GFNet.
        single_residual: Whether one residual connection goes around both the filter and the MLP, as in GFNet.
        layer_scale: LayerScale's first value, or `None` for no LayerScale.
        drop_path: The rate of stochastic depth.
    """

    def __init__(
        self,
        grid: Grid,
        width: int,
        complex_filter: bool,
        single_residual: bool,
        layer_scale: float | None = None,
        drop_path: float = 0.0,
    ) -> None:
        super().__init__()
        self.single_residual = single_residual
        self.norm1 = nn.LayerNorm(width, eps=1e-6)
        self.filter = FourierFilter(grid, width, complex_filter)
        self.norm2 = nn.LayerNorm(width, eps=1e-6)
        self.mlp = Mlp(width, 4 * width)
        self.gamma = nn.Parameter(torch.full((width,), layer_scale)) if layer_scale else None
        self.drop_path = DropPath(drop_path)

    def forward(self, x: Tensor, grid: Grid | None = None) -> Tensor:
        filtered = self.filter(self.norm1(x), grid)
        if not self.single_residual:
            x = x + filtered
            filtered = x
        update = self.mlp(self.norm2(filtered))
        if self.gamma is not None:
            update = self.gamma * update
        return x + self.drop_path(update)
