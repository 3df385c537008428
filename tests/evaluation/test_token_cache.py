import pytest
import torch

from ge2ae.engine.options import CacheLimits
from ge2ae.evaluation.token_cache import memory_bytes
from tests.evaluation.support import fitted
from tests.helpers.support import ge2ae, record

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("kind", "disk_gb", "message"),
    [("attentive", 1, " GB in /"), ("attentive", 4e-5, "computed again"), ("linear-seg", 1, " GB in /")],
)
def test_tokens_on_disk_or_computed_again_give_the_same_probe(kind, disk_gb, message, command, tmp_path, capsys):
    assert ge2ae(*command(kind, "memory")) == 0
    assert message not in capsys.readouterr().err
    assert ge2ae(*command(kind, "bounded", "token_cache.memory_gb=2e-5", f"token_cache.disk_gb={disk_gb}")) == 0
    assert message in capsys.readouterr().err
    first, second = record(tmp_path / "memory"), record(tmp_path / "bounded")
    assert second["run_key"] == first["run_key"]
    assert second["tuning"]["chosen"] == first["tuning"]["chosen"]
    torch.testing.assert_close(fitted(tmp_path / "memory"), fitted(tmp_path / "bounded"), rtol=1e-2, atol=2e-3)


@pytest.mark.parametrize(("device", "free_gb", "expected_gb"), [("cuda", 80, 16), ("cuda", 10, 5), ("cpu", 10, 16)])
def test_the_cache_leaves_half_of_a_small_gpu_free(device, free_gb, expected_gb, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free_gb * 10**9, 80 * 10**9))
    assert memory_bytes(CacheLimits(memory_gb=16), torch.device(device)) == expected_gb * 10**9
