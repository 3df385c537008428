import pytest
import torch


@pytest.fixture
def saved(tmp_path):
    def save(checkpoint, name="checkpoint.pth", **options):
        torch.save(checkpoint, tmp_path / name, **options)
        return tmp_path / name

    return save
