"""What all commands share: their help, and how they end on bad input."""

import pytest

from tests.helpers.support import ge2ae


def help_of(command, capsys):
    with pytest.raises(SystemExit):
        ge2ae(command, "--help")
    return " ".join(capsys.readouterr().out.split())


def test_a_command_lists_only_what_it_takes(capsys):
    assert "--compile" in help_of("train", capsys)
    assert "--compile" not in help_of("test", capsys)
    assert "ignore_index" in help_of("check", capsys)
    assert "The keys are bits, background, bands --encoder-option" in help_of("predict", capsys)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("pretrain {tmp}/nowhere --out {out}", "nowhere does not exist"),
        ("pretrain {tmp} --out {out}", "is empty"),
        ("pretrain {classes} --out {out} --image-size 30", "no multiple of the patch size"),
        (
            "pretrain {classes} --out {out} --arch micro --cfg-options train_cfg.max_epoch=1",
            "Did you mean train_cfg.max_epochs?",
        ),
        ("pretrain {classes} --out {out} --arch micro --cfg-options model.type=Nothing", "Nothing is not in"),
        ("train nothing.py --work-dir {out}", "nothing.py does not exist"),
        ("train classification/knn_quick.py --data-root {classes} --work-dir {out}", "Add --encoder"),
        ("train classification/knn_quick.py --encoder {encoder} --work-dir {out}", "Add --data-root"),
        ("test classification/finetune_quick.py --encoder {encoder} --data-root {classes}", "nothing to test"),
        ("benchmark --encoder {encoder} --task knn:{classes} --out {out} --cfg-options randomness.seed=1", "--seeds"),
        ("benchmark --encoder random:bsae --task knn:{classes} --out {out}", "micro, tiny"),
        ("benchmark --encoder {encoder} --task knn:{classes} --task upernet:{classes} --out {out}", "masks/<split>"),
        ("benchmark --encoder {encoder} --task knn:{instances} --out {out}", "hardly classes"),
        (
            "train segmentation/upernet_quick.py --encoder {encoder} --data-root {masks} --work-dir {out} "
            "--cfg-options train_dataloader.batch_size=1",
            "cannot train on one image",
        ),
        (
            "train segmentation/upernet_quick.py --encoder {encoder} --data-root {masks} --work-dir {out} "
            "--cfg-options model.decode_head.loss_decode.loss_weight=2",
            "\"type\", but got {'loss_weight': 2}",
        ),
    ],
)
def test_bad_input_exits_2_before_any_training(command, message, shapes, encoder_file, tmp_path, capsys):
    places = {**shapes, "tmp": tmp_path, "out": tmp_path / "out", "encoder": encoder_file}
    assert ge2ae(*(word.format(**places) for word in command.split())) == 2
    assert message in capsys.readouterr().err
    assert not [path for path in tmp_path.rglob("*") if path.name.endswith((".pth", ".safetensors", "result.json"))]
