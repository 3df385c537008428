"""The known encoders on a user's board: those that ship, and MIEB's published rows."""

import csv
import io
import shutil
from dataclasses import replace

import pytest

import ge2ae as api
from ge2ae.leaderboard import shipped
from ge2ae.leaderboard.leaderboard import write_leaderboards
from ge2ae.leaderboard.load import collect_runs
from ge2ae.leaderboard.packing import shareable
from ge2ae.leaderboard.render.commands import rerun_command
from ge2ae.records.result import RECORD_NAME, read_record, write_record
from tests.helpers.advice import Advice
from tests.helpers.results import printed_board, result, seeds, stored, with_data, with_encoder
from tests.helpers.support import ge2ae

MIEB = {"task": "few-shot", "protocol_name": "mieb, 16 shots"}


@pytest.fixture
def board(capsys):
    return lambda *arguments: printed_board(capsys, *arguments)


@pytest.fixture
def ship(tmp_path, monkeypatch):
    """Put made-up records in the place of the shipped ones."""
    monkeypatch.setattr(shipped, "RECORDS", tmp_path / "shipped")
    return lambda *records: stored(tmp_path / "shipped", *records)


def runs(data, changes=None, **means):
    records = [
        each
        for name, mean in means.items()
        for each in seeds(name, mean - 0.1, mean, mean + 0.1, data=data, **changes or {})
    ]
    return [with_data(record, digest=f"digest of {data}") for record in records]


def places(found):
    return {row["encoder"]: row["rank"] for row in found["overall"]}


def test_the_real_records_are_whole_and_pair_with_a_users_runs(board, tmp_path):
    real = collect_runs([shipped.RECORDS]).runs
    assert all(shareable(run.record) == run.record and rerun_command(run, "").command for run in real)
    alone = board("--shipped")["rows"]
    assert all(row["shipped"] and row["device_hours"] is None for row in alone)
    assert all(row["interval"].startswith("images") for row in alone if row["metric"] != "auroc")

    # Another encoder that errs on the very same images.
    for run in real:
        if (run.record.encoder.name, run.record.dataset.name) == ("dinov2-small", "mnist"):
            folder = shutil.copytree(run.folder, tmp_path / run.folder.name)
            write_record(with_encoder(run.record, name="mine", content_hash="h", group="g"), folder)
    found = board(tmp_path, "--baseline", "dinov2-small (shipped)")
    row = next(row for row in found["rows"] if row["encoder"] == "mine")
    assert (row["gain"], row["gain_interval"], row["seeds"]) == (0, "images and seeds", 5)
    assert "mine and dinov2-small (shipped)" in found["verdict"]
    assert api.load_results(tmp_path).run_folder("mine", "few-shot").parent == tmp_path


def test_one_that_has_every_table_is_ranked_and_marked_in_every_format(ship, board, tmp_path, capsys):
    ship(*runs("x", known=70), *runs("y", known=70))
    mine = stored(tmp_path / "mine", *runs("x", a=60, b=50), *runs("y", a=60, b=50))
    found, alone = board(mine), board(mine, "--no-shipped")
    assert places(found) == {"known (shipped)": 1, "a": 2, "b": 3}
    assert {row["encoder"] for row in found["rows"] if row["shipped"]} == {"known (shipped)"}
    assert {row["encoder"] for row in found["rows"] if row["leads"]} == {"known (shipped)"}
    assert found["verdict"].startswith(
        f"Without the shipped encoders, {alone['verdict']} "
        "Between a and known (shipped), known (shipped) ranks first over 2 tables, and its lead is more than noise"
    )
    assert api.load_results(mine, shipped=False).rows == alone["rows"]
    assert write_leaderboards(mine, None, shipped=False).encoders == ["a", "b"]
    for kind in ("md", "html", "tex", "tex-table", "csv"):
        assert ge2ae("leaderboard", mine, "--format", kind) == 0
        assert "known (shipped)" in capsys.readouterr().out
    assert ge2ae("leaderboard", mine, "--out", tmp_path / "team.zip") == 0
    assert b"known" not in (tmp_path / "team.zip").read_bytes()


def test_one_that_has_some_tables_changes_no_rank_and_the_verdict_owns_up_to_it(ship, board, tmp_path):
    """By the one table that it has, it would be first, and push only `a` down."""
    ship(*runs("x", known=90))
    mine = stored(tmp_path / "mine", *runs("x", a=60), *runs("y", a=60, b=50), *runs("z", a=60, b=50))
    found, alone = board(mine), board(mine, "--no-shipped")
    assert found["overall"] == alone["overall"]
    assert found["verdict"].startswith(f"Without the shipped encoders, {alone['verdict']}")
    assert "known (shipped) has the best score in finetune on x, 30.0 ahead of a" in found["verdict"]
    assert places(board(mine, "--columns", "finetune:x")) == {"known (shipped)": 1, "a": 2}
    assert board(mine, "--rows", "a", "b")["verdict"] == alone["verdict"]


def test_the_users_run_of_the_same_encoder_wins_and_gets_no_seeds(ship, board, tmp_path):
    ship(*runs("x", known=70))
    own = with_encoder(runs("x", known=40)[0], name="my copy")
    found = board(stored(tmp_path / "mine", own))
    assert [(row["encoder"], row["seeds"]) for row in found["rows"]] == [("my copy", 1)]
    assert found["apart"] == []


@pytest.mark.parametrize(
    ("changes", "data", "reasons"),
    [
        ({}, {"digest": "edited"}, {"other data files"}),
        ({}, {"name": "CIFAR-10-mieb", "fingerprint": "f", "source": "@cifar10-mieb"}, {"other data files"}),
        ({}, {"fingerprint": "of a folder that is just called so"}, set()),
        ({"protocol_name": "paper", "protocol_fingerprint": "p2"}, {}, {"another protocol"}),
        ({"metrics": {"new": 1, "top1": 1}}, {}, {"other metrics"}),
        ({}, {"name": "photos", "fingerprint": "f"}, set()),
        ({"task": "knn"}, {}, set()),
    ],
)
def test_another_copy_or_protocol_stands_apart(changes, data, reasons, ship, board, tmp_path, capsys):
    ship(*runs("cifar10", known=70))
    mine = stored(tmp_path / "mine", *(with_data(each, **data) for each in runs("cifar10", changes, a=60, b=50)))
    found = board(mine)
    assert {row["reason"] for row in found["apart"]} == reasons
    assert found | {"apart": []} == board(mine, "--no-shipped")
    assert [row["mean"] for row in board(mine, "--shipped")["apart"]] == [70]
    assert ge2ae("leaderboard", mine) == 0
    assert ("known (shipped)" in capsys.readouterr().out) == bool(reasons)
    assert ge2ae("leaderboard", mine, "--format", "csv") == 0
    statuses = {
        row["status"] for row in csv.DictReader(io.StringIO(capsys.readouterr().out)) if row["shipped"] == "True"
    }
    assert statuses == ({"apart"} if reasons else set())


def test_without_a_folder_the_known_encoders_are_shown(ship, board, capsys):
    ship(*runs("x", known=70, other=60))
    assert ge2ae("leaderboard") == 2
    Advice("or --shipped to see the known encoders alone").in_text(capsys.readouterr().err)
    assert board("--shipped")["verdict"].startswith("known (shipped) has the best score")
    assert board("--reported", "--no-shipped")["rows"] == []


def test_miebs_rows_stand_beside_its_protocol_on_its_datasets(board, tmp_path):
    def on(source, **changes):
        return with_data(result(99.9, data=source[1:], **MIEB | changes), source=source)

    mine = stored(tmp_path / "mine", on("@cifar100-mieb"), on("@food101"), on("@cifar10"), on("@someones+1234"))
    stored(mine, on("@dtd", protocol_name="mieb, 4 shots"), on("@pets", protocol_changes=["image_size=64"]))
    stored(mine, with_data(on("@stl10"), options={"eval_split": "train"}))
    found = board(mine)
    (table,) = found["reported"]
    assert table["columns"] == ["model", "mean", "cifar100-mieb", "food101"]
    # As results/facebook__dinov2-small/ed25f3a3.../*.json of embeddings-benchmark/results have them.
    assert ["facebook/dinov2-small@ed25f3a", 77.35, 77.02, 77.68] in table["rows"]
    assert len(table["rows"]) <= 7 and "Of food101, it scores the validation split" in table["note"]
    assert found | {"reported": [], "apart": []} == board(mine, "--no-shipped")

    Advice("and --reported shows them all").in_text(table["note"])
    whole = board(mine, "--reported")["reported"][-1]
    assert (len(whole["rows"]), len(whole["columns"])) == (55, 23)
    assert sum(row[1] is not None for row in whole["rows"]) == 48


def test_an_older_few_shot_table_gives_way_to_miebs_protocol(board, tmp_path):
    def few_shot(name, time, **means):
        changes = {"task": "few-shot", "protocol_name": name, "protocol_fingerprint": name, "finished_at": time}
        return [with_data(each, folder="f", origin="o") for each in runs("x", changes, **means)]

    mine = stored(tmp_path, *few_shot("quick, 16 shots", 2, a=60, b=50), *few_shot("quick, 4 shots", 2, a=1))
    assert places(board(mine)) == {"a": 1, "b": 2}
    found = board(stored(mine, *few_shot("mieb, 16 shots", 1, a=50, b=60)))
    assert places(found) == {"b": 1, "a": 2}
    assert {row["protocol"] for row in found["rows"] if row["superseded"]} == {"quick, 16 shots"}
    stored(mine, *few_shot("quick, 16 shots", 2, old=90))
    opened = api.load_results(mine)
    assert [row["encoder"] for row in opened.overall] == ["b", "a"]
    protocols = [read_record(opened.run_folder(name, "few-shot") / RECORD_NAME).protocol_name for name in ("b", "old")]
    assert protocols == ["mieb, 16 shots", "quick, 16 shots"]


@pytest.mark.parametrize(
    ("task", "name", "config"),
    [
        ("few-shot", "mieb, 16 shots", "classification/few-shot_quick.py"),
        ("few-shot", "224px, 16 shots", "classification/few-shot_224px.py"),
        ("linear", "logistic", "classification/linear_logistic_224px.py"),
        ("knn", "paper", "classification/knn_224px.py"),
        ("few-shot", "quick, 16 shots", None),
    ],
)
def test_the_command_of_a_lone_record_names_its_recipe_and_its_pinned_source(task, name, config, tmp_path):
    record = with_data(result(1, task=task, protocol_name=name), digest="d", source="hf:org/set@0123")
    record = replace(with_encoder(record, source="hf:.../vit"), run_key="k")
    (run,) = collect_runs([stored(tmp_path, record)]).runs
    found = rerun_command(run, "")
    if config is None:  # An earlier release's, which no shipped config repeats.
        assert found.command == ""
    else:
        assert found.command.startswith(f"ge2ae train {config} --data-root=hf:org/set@0123 ")
        assert [blank.flag for blank in found.blanks] == ["--encoder"]
