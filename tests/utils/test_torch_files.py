import os
import resource

import pytest
import torch
from safetensors.torch import load_file

from ge2ae.utils.errors import UserError
from ge2ae.utils.torch_files import write_safetensors


def test_tied_tensors_are_written_to_a_file_that_follows_the_umask(tmp_path):
    tensors = dict.fromkeys("ab", torch.arange(4.0))
    before = os.umask(0o027)
    try:
        write_safetensors(tmp_path / "model.safetensors", tensors, {})
    finally:
        os.umask(before)
    torch.testing.assert_close(load_file(tmp_path / "model.safetensors"), tensors)
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o640]


def test_a_full_disk_is_named_and_leaves_no_file(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises(UserError, match="Free some space"):
            write_safetensors(tmp_path / "model.safetensors", {"a": torch.ones(100_000)}, {})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())
