"""Shards that are sorted by class get the batches that folders get."""

import json
from itertools import chain
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from torch.utils.data import DataLoader

from ge2ae.config import resolve
from ge2ae.data.pipeline.dataset import Ge2AEDataset
from ge2ae.data.shards import reader, shuffle, unpacked
from ge2ae.data.shards.reader import ShardRecord
from ge2ae.engine.sampler import Ge2AEWholeBatchSampler
from ge2ae.leaderboard.board import read_board
from ge2ae.runs import planning
from tests.helpers.sharding import parquet, png, write_tar
from tests.helpers.support import ge2ae, record

IMAGES, BATCH = 240, 24
CONTENTS = [png(number) for number in range(IMAGES)]


@pytest.fixture
def small_limits(monkeypatch, tmp_path):
    """Make 240 images far more than the memory holds."""
    monkeypatch.setattr(shuffle, "SHUFFLE_BUFFER_SIZE", 8)
    monkeypatch.setattr(shuffle, "WINDOW_BYTES", 40 * len(CONTENTS[0]))
    monkeypatch.setattr(reader, "PIECE_BYTES", 7 * len(CONTENTS[0]))
    monkeypatch.setattr(reader, "KEPT_PIECE_BYTES", 7 * len(CONTENTS[0]))
    monkeypatch.setenv("GE2AE_CACHE", str(tmp_path / "cache"))


def sorted_shards(root, kind):
    """Write six shards of one class each. A Parquet file is one row group."""
    root.mkdir(exist_ok=True)
    for label, numbers in enumerate(np.arange(IMAGES).reshape(6, -1).tolist()):
        if kind == "parquet":
            parquet(root / f"train-{label}.parquet", numbers[0], len(numbers), label=[label] * len(numbers))
        else:
            samples = ({f"{n}.png": CONTENTS[n], f"{n}.cls": b"%d" % label} for n in numbers)
            write_tar(root / f"train-{label}.tar", dict(chain.from_iterable(each.items() for each in samples)))
    return root


def sampler(root, rank=0, ranks=1, drawn=0):
    own = Ge2AEWholeBatchSampler(Ge2AEDataset("none", str(root), "train", []), BATCH, seed=3)
    own.rank, own.world_size, own.drawn = rank, ranks, drawn
    return own


def read(index):
    return index.sample, index.content.read()


class Echo:
    def __getitem__(self, index):
        return read(index)


def as_from_folders():
    return [(index.sample, CONTENTS[index.sample]) for index in Ge2AEWholeBatchSampler(range(IMAGES), BATCH, seed=3)]


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("kind", ["parquet", "tar"])
def test_any_ranks_and_workers_draw_and_resume_the_batches_of_folders(kind, tmp_path):
    root = sorted_shards(tmp_path / "data", kind)
    for drawn in (0, 3 * BATCH):
        shares = [map(read, sampler(root, rank, 3, drawn)) for rank in range(3)]
        assert list(chain.from_iterable(zip(*shares, strict=True))) == as_from_folders()[drawn:]
    loader = DataLoader(Echo(), BATCH, sampler=sampler(root), num_workers=2, collate_fn=list)
    assert list(chain.from_iterable(loader)) == as_from_folders()


@pytest.mark.usefixtures("small_limits")
def test_parquet_is_unpacked_once_and_a_bad_copy_costs_only_time(tmp_path, monkeypatch):
    root, reads, pieces = sorted_shards(tmp_path / "data", "parquet"), [], reader._pieces
    monkeypatch.setattr(reader, "_pieces", lambda *arguments: reads.append(arguments) or pieces(*arguments))
    for _ in range(2):
        assert list(map(read, sampler(root))) == as_from_folders()
    assert len(reads) == 6

    def copies():
        return sorted(path for path in (tmp_path / "cache/unpacked-v1").iterdir() if path.suffix != ".lock")

    indexes = list(sampler(root))
    damaged, cleared, *_ = copies()
    damaged.write_bytes(bytes(damaged.stat().st_size))
    cleared.unlink()
    assert list(map(read, indexes)) == as_from_folders()

    parquet(root / "train-0.parquet", 1000, 40, label=[0] * 40)
    assert dict(map(read, sampler(root)))[1] == png(1001)
    assert len(copies()) == 6


@pytest.mark.usefixtures("small_limits")
def test_without_room_in_the_cache_the_batches_are_the_same_and_few_images_wait(tmp_path, monkeypatch, capsys):
    root, reads, read_records = sorted_shards(tmp_path / "data", "parquet"), [], shuffle.read_shard_records
    with monkeypatch.context() as patch:
        patch.setattr(shuffle, "read_shard_records", lambda records: reads.extend(records) or read_records(records))
        patch.setattr(unpacked.shutil, "disk_usage", lambda _: SimpleNamespace(free=9))
        drawn = [(read(index), len(reads) - taken) for taken, index in enumerate(sampler(root))]
    assert [image for image, _ in drawn] == as_from_folders()
    assert max(waiting for _, waiting in drawn) <= 41
    assert "Set GE2AE_CACHE to a folder with room" in capsys.readouterr().err

    monkeypatch.setenv("GE2AE_CACHE", str(tmp_path / "roomy"))
    assert list(map(read, sampler(root))) == as_from_folders()
    assert "cannot be unpacked" not in capsys.readouterr().err


def test_a_huge_row_group_is_never_in_memory_as_a_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "PIECE_BYTES", 2**19)
    generator = np.random.default_rng(0)
    images = [generator.bytes(2**11) for _ in range(2**14)]  # 32 MB, in pages of 2 MB.
    pq.write_table(pa.table({"image": images}), tmp_path / "a.parquet")
    before = pa.total_allocated_bytes()
    for found, image in zip(reader.parquet_images(str(tmp_path / "a.parquet"), "image"), images, strict=True):
        assert found.tobytes() == image
        assert pa.total_allocated_bytes() - before < 2**24


MANY = 60_000
ROWS = np.arange(MANY)


def shuffled(labels):
    return np.random.default_rng(0).permutation(labels)


@pytest.mark.parametrize(
    ("labels", "block", "is_needed"),
    [
        (shuffled(ROWS % 1000), 100, False),
        (shuffled(ROWS % 2), 3, False),
        (shuffled(ROWS % 10), MANY, False),
        (shuffled(ROWS < 30), 1000, False),
        (ROWS % 10, 100, False),
        (ROWS // 60, 100, True),
        (ROWS // 3, 100, True),
        (ROWS // 6000, MANY, True),
        (ROWS < 300, 100, True),
        (shuffled(ROWS % 500) + ROWS // 30_000 * 500, 30_000, True),  # Each shard is shuffled in itself.
        (np.full(MANY, None), 100, True),
        (ROWS[:4000] // 400, 100, False),  # So few are shuffled together anyway.
    ],
)
def test_the_labels_tell_which_shards_need_a_full_shuffle(labels, block, is_needed):
    numbered = enumerate(labels.tolist())
    records = [ShardRecord("a", None, row // block, row, 100, 0, 0, False, 0, label) for row, label in numbered]
    assert shuffle.Blocks(records).needs_full_shuffle == is_needed


@pytest.mark.slow
@pytest.mark.usefixtures("small_limits")
def test_a_run_from_before_the_full_shuffle_resumes_but_is_neither_reused_nor_ranked(encoder_file, tmp_path):
    root = sorted_shards(tmp_path / "data", "parquet")
    parquet(root / "test.parquet", 1000, 6, label=list(range(6)))
    command = ["train", "classification/finetune_smoke.py", "--encoder", encoder_file, "--data-root", root]
    old, new = tmp_path / "old", tmp_path / "new"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planning, "shuffle_adjustment", lambda *_: {})
        patch.setattr(shuffle.Blocks, "needs_full_shuffle", False)
        assert ge2ae(*command, "--work-dir", old) == 0
    begun = record(old)
    (old / "result.json").unlink()
    assert ge2ae(*command, "--work-dir", old, "--resume") == 0
    assert ge2ae(*command, "--work-dir", new) == 0

    for key in ("run_key", "protocol_fingerprint"):
        assert begun[key] == record(old)[key] != record(new)[key]
    assert record(new)["adjustments"] == {resolve.FULL_SHUFFLE: True}
    assert record(new)["protocol_name"] == begun["protocol_name"]
    reasons = {table.first.run_key: table.invalid_reason for table in read_board([old, new]).tables}
    assert reasons[record(new)["run_key"]] is None
    assert "sorted by class" in reasons[begun["run_key"]]
    assert "sorted by class" not in json.dumps(record(new))
