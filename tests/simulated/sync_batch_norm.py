"""Lets PyTorch's own SyncBatchNorm run on CPUs. Only its five kernels are stood in for, with CUDA's types."""

from ge2ae.compat import distributed

import torch
from torch import nn


def _by_channel(values, like):
    return values.float().view(1, -1, *[1] * (like.ndim - 2))


def _all_but_channels(x):
    return [0, *range(2, x.ndim)]


def batch_norm_stats(x, eps):
    variance, mean = torch.var_mean(x.float(), _all_but_channels(x), correction=0)
    return mean, (variance + eps).rsqrt()


def batch_norm_gather_stats_with_counts(x, means, inverse_deviations, running_mean, running_var, momentum, eps, counts):
    shares = (counts / counts.sum()).float()[:, None]
    mean = (shares * means).sum(0)
    variance = (shares * (inverse_deviations.float() ** -2 - eps + (means - mean) ** 2)).sum(0).clamp_min(0)
    running_mean.lerp_(mean, momentum)
    running_var.lerp_(variance, momentum)
    return mean, (variance + eps).rsqrt()


def batch_norm_elemt(x, weight, bias, mean, inverse_deviation, eps):
    normalised = (x - _by_channel(mean, x)) * _by_channel(inverse_deviation, x)
    return (normalised if weight is None else normalised * _by_channel(weight, x) + _by_channel(bias, x)).to(x.dtype)


def batch_norm_backward_reduce(grad, x, mean, inverse_deviation, weight, *wanted):
    total = grad.float().sum(_all_but_channels(x))
    centred = (grad * (x - _by_channel(mean, x))).sum(_all_but_channels(x))
    return total, centred, centred * inverse_deviation, total.clone()


def batch_norm_backward_elemt(grad, x, mean, inverse_deviation, weight, total, centred, counts):
    slope = _by_channel(centred * inverse_deviation**2, x) * (x - _by_channel(mean, x))
    scale = _by_channel(inverse_deviation if weight is None else inverse_deviation * weight, x)
    return ((grad - (_by_channel(total, x) + slope) / counts.sum()) * scale).to(x.dtype)


def install():
    """For the rest of the process."""
    for name, kernel in globals().items():
        if name.startswith("batch_norm_"):
            setattr(torch, name, kernel)
    distributed.revert_sync_batchnorm = lambda model: model
    nn.parallel.DistributedDataParallel._passing_sync_batchnorm_handle = lambda *arguments: None
    forward, name_of_own_backend = nn.SyncBatchNorm.forward, torch._C._get_privateuse1_backend_name

    def forward_on_cpu(module, x):
        torch._C._get_privateuse1_backend_name = lambda: "cpu"  # It accepts the GPUs that it knows, and this one.
        try:
            return forward(module, x)
        finally:
            torch._C._get_privateuse1_backend_name = name_of_own_backend

    nn.SyncBatchNorm.forward = forward_on_cpu
