import numpy as np
import pytest
import torch

from ge2ae.analysis.cka import LayerPairs, similarity
from ge2ae.analysis.filters import band_power, response
from ge2ae.analysis.moments import Comoment
from ge2ae.analysis.power_law import fit_spectrum
from ge2ae.analysis.spectral_error import BANDS, power_by_band
from ge2ae.models.fourier import FourierFilter


def rotation(width):
    return torch.linalg.qr(torch.randn(width, width, dtype=torch.float64)).Q


def fitted(features):
    moment = Comoment()
    for batch in features.split(100):
        moment.add(batch, batch)
    return fit_spectrum(moment)


@pytest.mark.parametrize(("images", "width"), [(5000, 256), (2000, 768)])
@pytest.mark.parametrize("alpha", [0.8, 1.0, 1.5, 2.0])
def test_a_known_alpha_is_recovered(alpha, images, width):
    features = (torch.randn(images, width).double() * torch.arange(1, width + 1) ** (-alpha / 2)) @ rotation(width)
    assert fitted(features)["alpha"] == pytest.approx(alpha, abs=0.05)


def test_the_spectrum_and_effective_rank_equal_those_of_an_svd():
    features = torch.randn(600, 40).double() * torch.rand(40) + 5
    found, shares = fitted(features), torch.linalg.svdvals(features - features.mean(0))
    np.testing.assert_allclose(found["eigenvalues"], torch.linalg.svdvals(features) ** 2 / 600, rtol=1e-6)
    assert found["effective_rank"] == pytest.approx(torch.special.entr(shares / shares.sum()).sum().exp().item())


def cka(first, second):
    pairs = [LayerPairs() for _ in range(3)]
    for rows in torch.arange(len(first[0])).split(32):
        a, b = ([layer[rows] for layer in layers] for layers in (first, second))
        for pair, layers in zip(pairs, ((a, b), (a, a), (b, b)), strict=True):
            pair.add(*layers)
    return similarity(*pairs)


def by_the_appendix(x, y):
    centring = torch.eye(len(x), dtype=x.dtype) - 1 / len(x)

    def hsic(a, b):
        return (centring @ a @ a.T @ centring).flatten() @ (centring @ b @ b.T @ centring).flatten() / (len(x) - 1) ** 2

    return hsic(x, y) / (hsic(x, x) * hsic(y, y)).sqrt()


def test_cka_matches_the_formula_and_ignores_rotation_scale_and_shift():
    base = torch.randn(150, 12).double()
    first, second = [base, base[:, :5].tanh()], [base.relu(), torch.randn(150, 7).double(), base.square()]
    expected = torch.tensor([[by_the_appendix(x, y) for y in second] for x in first])
    torch.testing.assert_close(cka(first, second), expected)
    moved = [(37 * layer @ rotation(layer.shape[1]) + 1000).float() for layer in first]
    torch.testing.assert_close(cka(moved, [layer.float() for layer in second]), expected, atol=1e-4, rtol=0)


def test_a_mean_filter_has_all_its_power_in_the_lowest_band():
    layer = FourierFilter((14, 14), 2)
    layer.weight.data.zero_()[0, 0] = 3
    gains = response(layer, 2)
    assert gains[0, 7, 7].item() == pytest.approx(3)
    assert band_power(gains, 7) == pytest.approx([9, 0, 0, 0, 0, 0, 0], abs=1e-4)


@pytest.mark.parametrize("size", [(32, 32), (15, 21)])
def test_the_bands_add_up_to_the_mean_square(size):
    images = torch.randn(4, 3, *size)
    assert power_by_band(images).sum() == pytest.approx(images.square().mean((1, 2, 3)).sum().item())


@pytest.mark.parametrize(("down", "across", "band"), [(0, 1, 0), (3, 4, 2), (-8, 0, 4), (0, 7, 3), (15, 15, 7)])
def test_a_wave_falls_in_the_band_of_its_frequency(down, across, band):
    rows, columns = torch.meshgrid(torch.arange(32), torch.arange(32), indexing="ij")
    wave = torch.cos(2 * torch.pi * (down * rows + across * columns) / 32).expand(1, 3, 32, 32)
    assert power_by_band(wave).tolist() == pytest.approx([0.5 * (each == band) for each in range(BANDS)], abs=1e-5)
