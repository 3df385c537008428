import json
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from ge2ae.benchmark.leaderboard import build_rows
from ge2ae.benchmark.tables import to_html, to_markdown
from markdown_it import MarkdownIt

from ge2ae.benchmark.records import DatasetEntry, EncoderEntry, Record, write_record
from tests.support import ge2ae, python


def result(score, name="a", group=None, pretrain_seed=0, transfer_seed=0, **changes):
    record = Record(
        task="finetune",
        mode="train",
        encoder=EncoderEntry(name, "file", f"{group or name}{pretrain_seed}", 1000, "ge2ae", group or name),
        dataset=DatasetEntry("data", "d1", False, 2, "train", 10, "val", 5),
        protocol_name="quick",
        protocol_fingerprint="p1",
        run_key=str((name, group, pretrain_seed, transfer_seed, changes)),
        image_size=32,
        pretrain_seed=pretrain_seed,
        transfer_seed=transfer_seed,
        metrics={"top1": score},
        trained_steps=1,
        wall_seconds=1.0,
        hardware={},
        versions={},
        load_report=None,
    )
    return replace(record, **changes)


def summary(*records):
    return [(row.encoder, row.mean, row.std, row.seeds, row.varied_seed) for row in build_rows(records)]


def test_mean_and_spread_best_first_and_a_copy_counts_once():
    seeds = [result(score, transfer_seed=seed) for seed, score in enumerate((10, 12, 14))]
    assert summary(*seeds, seeds[0], result(50, "b")) == [("b", 50, None, 1, None), ("a", 12, 2, 3, "transfer")]


def test_the_spread_is_across_pre_training_seeds_where_there_are_several():
    runs = [result(0), result(20, transfer_seed=1), result(12, pretrain_seed=1), result(14, pretrain_seed=2)]
    assert summary(*runs) == [("a", 12, 2, 3, "pretrain")]


def test_repeating_a_deterministic_task_gives_no_error_bar():
    assert summary(result(9, transfer_seed=None), result(9, transfer_seed=None, run_key="again")) == [
        ("a", 9, None, 1, None)
    ]


def test_only_like_is_ranked_with_like():
    rows = build_rows([result(1), result(2, protocol_fingerprint="p2"), result(3, mode="test")])
    assert [row.mean for row in rows] == [1, 2]
    assert to_markdown(rows).count("## finetune on data") == 2


def test_two_encoders_with_one_group_and_seed_do_not_replace_each_other():
    other = replace(result(1, "b", "g"), encoder=EncoderEntry("b", "file", "another hash", 1000, "ge2ae", "g"))
    assert [line[:2] for line in summary(result(2, "a", "g"), other)] == [("a", 2), ("b", 1)]


def test_different_encoders_with_one_name_stay_apart():
    assert [line[0] for line in summary(result(2, group="first"), result(1, group="second"))] == [
        "a (first)",
        "a (second)",
    ]


@pytest.mark.parametrize("name", ["<script>", "a|b", "50%_&amp;", "*x* _y_ `z` [l](u) \\", "模型"])
def test_names_stay_text(name):
    rows = build_rows([result(1, name)])
    for page in (to_html(rows), MarkdownIt("commonmark").enable("table").render(to_markdown(rows))):
        parser, texts = HTMLParser(), []
        parser.handle_data = texts.append
        parser.feed(page)
        assert name in texts


def test_the_command_names_a_damaged_record_and_imports_no_torch(tmp_path):
    write_record(result(42), tmp_path / "good")
    write_record(result("high"), tmp_path / "bad")
    script = "import sys; from ge2ae.cli import main; sys.exit(main() or 'torch' in sys.modules)"
    done = python("-c", script, "leaderboard", tmp_path, "--format", "json")
    assert done.returncode == 0
    assert [row["mean"] for row in json.loads(done.stdout)["rows"]] == [42]
    assert str(tmp_path / "bad") in done.stderr


def test_a_newer_record_is_not_misread(tmp_path, capsys):
    (tmp_path / "result.json").write_text('{"format_version": 2}')
    assert ge2ae("leaderboard", tmp_path) == 2
    assert "Upgrade ge2ae" in capsys.readouterr().err
