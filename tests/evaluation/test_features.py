import pytest

from tests.helpers.advice import Advice
from tests.helpers.support import ge2ae, record

pytestmark = pytest.mark.slow


def test_the_precision_is_the_fast_one_unless_it_blurs_the_features(command, modules, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr("ge2ae.engine.launch.choose_precision", lambda asked: asked.replace("auto", "bf16"))
    runs = {"usual": (f"{modules}:pixels", "auto"), "blurred": (f"{modules}:offset", "auto")}
    for name, (encoder, precision) in (runs | {"forced": (f"{modules}:offset", "bf16")}).items():
        assert ge2ae(*command("knn", name, encoder=encoder, precision=precision)) == 0
    recorded = [record(tmp_path / name)["hardware"]["precision"] for name in ("usual", "blurred", "forced")]
    assert recorded == ["bf16", "fp32", "bf16"]
    printed = capsys.readouterr().err
    assert "Features are computed in fp32: bf16 moves this encoder's features by" in printed
    Advice("--precision overrides that").in_text(printed)
