"""The table that a paper prints for a suite: encoders against datasets, with their mean."""

import re

from ge2ae.benchmark.suite import read_suite
from tests.helpers.browsing import find, texts
from tests.helpers.results import result, seeds, stored, with_data
from tests.helpers.support import ge2ae


def board_of_suite(name, folder):
    """`a` scores 10, 11 and so on in the suite's tasks, and `b` 5 in all but the last."""
    steps = read_suite(name).tasks
    for number, step in enumerate(steps):
        protocol = "mieb, 16 shots" if step.kind == "few-shot" else "paper"
        for encoder, score in {"a": 10 + number, "b": 5}.items():
            if encoder == "a" or step is not steps[-1]:
                record = result(
                    score, encoder, data=step.data, task=step.kind, protocol_name=protocol, transfer_seed=None
                )
                stored(folder, with_data(record, source=f"@{step.data}"))
    return folder


def rows_of(name, capsys, *arguments):
    assert ge2ae("leaderboard", *arguments, "--no-shipped") == 0
    lines = [line.strip("| \\") for line in capsys.readouterr().out.splitlines()]
    rows = [re.split(r" *[|&] *", line) for line in lines]
    return [row[1:] for row in rows if row[0] == name]


def test_miebs_table(tmp_path, capsys):
    folder = board_of_suite("mieb@1", tmp_path)
    header, *_ = rows_of("encoder", capsys, folder)
    by_name = sorted((step.data, f"{10 + number}.0") for number, step in enumerate(read_suite("mieb@1").tasks))
    assert list(zip(header, rows_of("a", capsys, folder)[0], strict=True))[1:] == [("mean", "20.0"), *by_name]
    assert rows_of("b", capsys, folder)[0][1] == "–"
    *scores, mean, _ = (cell for block in rows_of("a", capsys, folder, "--format", "tex-table") for cell in block)
    assert (scores, mean) == ([score for _, score in by_name], "20.0")


def test_the_transfer_table_has_a_mean_for_each_task_and_none_across_tasks(tmp_path, capsys):
    folder = board_of_suite("transfer", tmp_path)
    summary = dict(zip(rows_of("encoder", capsys, folder)[0], rows_of("a", capsys, folder)[0], strict=True))
    means = {heading: text for heading, text in summary.items() if "mean" in heading}
    assert means == {
        "knn, mean top1 of 4": "13.0",
        "linear, mean top1 of 4": "14.0",
        "finetune, mean top1 of 6": "21.5",
    }
    assert summary["mask-rcnn on coco"] == "26.0"
    blocks = rows_of("a", capsys, folder, "--format", "tex-table")
    assert [len(block) for block in blocks] == [5, 5, 7, 4]
    assert [block[-1] for block in blocks[:3]] == list(means.values())


def test_a_mean_mixes_no_metrics_and_names_its_datasets_if_it_leaves_one_out(tmp_path, capsys):
    unbalanced = result(0, data="z", metrics={"mean_class_accuracy": 10, "top1": 90})
    stored(tmp_path, result(60, data="x"), result(30, data="y"), unbalanced)
    assert rows_of("a", capsys, tmp_path)[0] == ["60.0", "30.0", "45.0", "10.0"]
    for kind in ("md", "tex-table"):
        assert ge2ae("leaderboard", tmp_path, "--format", kind) == 0
        assert "For finetune, mean top1 of 2: it is over x, y." in capsys.readouterr().out
    assert rows_of("a", capsys, tmp_path, "--metric", "top1")[0] == ["60.0", "30.0", "90.0", "60.0"]


def test_a_paper_table_in_blocks_keeps_its_intervals_and_the_chosen_order(tmp_path, capsys):
    tasks = ["knn", "linear"] * 5
    for number, task in enumerate(tasks):
        stored(tmp_path, *seeds("a", number, number + 2, data=f"d{number}", task=task))
    columns = [f"{task}:d{number}" for number, task in enumerate(tasks)]
    blocks = rows_of("a", capsys, tmp_path, "--format", "tex-table", "--columns", *columns)
    scores = [cell.split()[0] for block in blocks for cell in block if "scriptsize [" in cell]
    assert (len(blocks), scores) == (2, [f"{number + 1}.0" for number in range(10)])


def test_the_page_shows_and_filters_what_stands_apart(visit, tmp_path):
    assert ge2ae("leaderboard", board_of_suite("mieb@1", tmp_path / "runs"), "--out", tmp_path / "board.html") == 0
    page = visit(tmp_path / "board.html")
    assert texts(page, "main > .apart h2") == ["Shipped, and not comparable", "Reported: MIEB on these datasets, top-1"]
    find(page, "#filter").send_keys("dinov2-small")
    assert set(texts(page, "main > .sheet tbody th")) == {"dinov2-small (shipped)", "facebook/dinov2-small@ed25f3a"}
