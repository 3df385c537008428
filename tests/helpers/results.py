"""Made-up result records, and short views of the leaderboard that they give."""

import json
from dataclasses import replace
from pathlib import Path

from ge2ae.leaderboard.board import build_board
from ge2ae.leaderboard.load import Run
from ge2ae.leaderboard.render.data import overall_rows, score_rows
from ge2ae.records.result import DatasetEntry, EncoderEntry, Hardware, Record, write_record
from ge2ae.utils.storage import fingerprint
from tests.helpers.support import ge2ae

ODD_NAMES = ["<script>alert(1)</script>", "=1+1", "a|b", "50%_&", "$(x)", "模型", "*x* _y_ `z` [l](u) \\ &amp; {#}~^"]


def result(score, name="a", group=None, pretrain_seed=0, transfer_seed=0, data="data", **changes):
    """Return a fine-tuning record with a top-1 score. `changes` replace its fields."""
    record = Record(
        task="finetune",
        mode="train",
        encoder=EncoderEntry(name, "file", f"{group or name}{pretrain_seed}", 10**6, "ge2ae", group or name),
        dataset=DatasetEntry(data, fingerprint(data), False, 2, "train", 10, "val", 5),
        protocol_name="quick",
        protocol_fingerprint="p1",
        run_key=fingerprint(str((name, group, pretrain_seed, transfer_seed, data, changes))),
        image_size=32,
        pretrain_seed=pretrain_seed,
        transfer_seed=transfer_seed,
        metrics={"top1": score},
        trained_steps=1,
        wall_seconds=60.0,
        hardware=Hardware("CPU", 1, 2, "fp32"),
        versions={},
        load_report=None,
    )
    return replace(record, **changes)


def seeds(name, *scores, **changes):
    """Return a record for each score, with the transfer seeds 0, 1 and so on."""
    return [result(score, name, transfer_seed=seed, **changes) for seed, score in enumerate(scores)]


def stored(folder, *records):
    """Write each record into a folder of its own under `folder`, and return that."""
    for record in records:
        write_record(record, folder / record.run_key)
    return folder


def with_data(record, **changes):
    """Return another run of a record, on a changed dataset."""
    return replace(record, run_key=f"{record.run_key}{changes}", dataset=replace(record.dataset, **changes))


def with_encoder(record, **changes):
    """Return another run of a record, of a changed encoder."""
    return replace(record, run_key=f"{record.run_key}{changes}", encoder=replace(record.encoder, **changes))


def table_of_seeds(data, changes=None, **means):
    """Return the runs of one table without outcomes. Each encoder has three seeds that are 0.1 apart."""
    records = []
    for name, mean in means.items():
        records += seeds(name, mean - 0.1, mean, mean + 0.1, data=data, **changes or {})
    return [Run(record, Path()) for record in records]


def board_of(*records, baseline=None):
    return build_board([Run(record, Path()) for record in records], baseline=baseline)


def printed_board(capsys, *arguments):
    """Return what `ge2ae leaderboard` prints as JSON."""
    capsys.readouterr()
    assert ge2ae("leaderboard", *arguments, "--format", "json") == 0
    return json.loads(capsys.readouterr().out)


def ranks(runs):
    """Return each encoder's rank, and the bounds of its interval."""
    rows = overall_rows(build_board(runs))
    return {row["encoder"]: (row["rank"], row["rank_low"], row["rank_high"]) for row in rows}


def leads(runs):
    """Return the encoder and the task of each top-1 score that is bold."""
    rows = score_rows(build_board(runs))
    return [(row["encoder"], row["task"]) for row in rows if row["leads"] and row["metric"] == "top1"]


def top1_rows(*runs):
    """Return each encoder's row for top-1, with its gain over the encoder `b`."""
    return {row["encoder"]: row for row in score_rows(build_board(runs, baseline="b")) if row["metric"] == "top1"}
