"""The files of the feature cache: how many there are, and what damage, kills and other processes do to them."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save

from ge2ae.evaluation import feature_cache
from ge2ae.evaluation.feature_cache import Entry
from tests.helpers.processes import FORKS, TIMEOUT_SECONDS


def images(start, stop):
    """Return the scattered ids of some images, and vectors that tell which image each is."""
    numbers = np.arange(start, stop, dtype=np.uint64)
    return numbers * np.uint64(0x9E3779B97F4A7C15), torch.arange(start, stop).float()[:, None].repeat(1, 2)


def assert_holds(entry, start, stop):
    ids, vectors = images(start, stop)
    found = entry.find(ids)
    assert found.is_there.all()
    assert torch.equal(found.vectors, vectors)


def damaged_copies(content):
    for place in range(len(content)):
        yield content[:place]
        for bit in (0x01, 0x80):
            yield content[:place] + bytes([content[place] ^ bit]) + content[place + 1 :]
    yield bytes(len(content))  # As a crash may leave it.
    yield content + content
    yield save({"weight": torch.ones(3)})
    for ids in (torch.ones(2, 2).long(), torch.ones(2).bfloat16(), torch.tensor(0)):
        yield save({"ids": ids})


def test_no_damage_to_a_part_gives_a_wrong_vector_and_each_is_made_good(tmp_path):
    entry = Entry(tmp_path / "entry", encoder="hash")
    ids, vectors = images(0, 2)
    entry.add(ids, vectors)
    (part,) = entry.folder.iterdir()
    for content in damaged_copies(part.read_bytes()):
        for path in entry.folder.iterdir():
            path.unlink()
        part.write_bytes(content)
        is_missing = ~entry.holds(ids)
        entry.add(ids[is_missing], vectors[is_missing])
        assert_holds(entry, 0, 2)


@pytest.mark.slow
@pytest.mark.parametrize(("runs", "each"), [(1, 1_000_000), (625, 1600), (100, 1)])
def test_many_images_make_few_files_also_over_many_runs(runs, each, tmp_path):
    entry = Entry(tmp_path / "entry")
    for run in range(runs):
        entry.add(*images(run * each, (run + 1) * each), seconds=1)
    assert len(list(entry.folder.iterdir())) <= runs * each / 2000 + 17
    assert_holds(entry, 0, runs * each)
    assert entry.find(images(0, runs * each)[0]).seconds == pytest.approx(runs)


def test_merging_keeps_the_older_of_two_vectors_and_drops_a_damaged_part(tmp_path):
    entry = Entry(tmp_path / "entry")
    entry.add(*images(0, 1))
    entry.add(*images(1, 3000))
    ids, vectors = images(0, 2)
    entry.add(ids, vectors + 0.5)
    entry.add(*images(4000, 4001))
    damaged = max(entry.folder.iterdir())
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"\1")
    for number in range(3000, 3020):
        entry.add(*images(number, number + 1))
    assert len(list(entry.folder.iterdir())) < 16
    assert_holds(entry, 0, 3020)
    assert not entry.holds(images(4000, 4001)[0]).any()


def test_a_reader_follows_the_parts_that_are_merged_meanwhile(tmp_path, monkeypatch):
    entry = Entry(tmp_path / "entry")
    for number in range(15):
        entry.add(*images(number, number + 1))
    opening = feature_cache.safe_open

    def after_a_merge(*arguments, **options):
        monkeypatch.setattr(feature_cache, "safe_open", opening)
        entry.add(*images(15, 16))
        return opening(*arguments, **options)

    monkeypatch.setattr(feature_cache, "safe_open", after_a_merge)
    assert_holds(entry, 0, 15)
    assert len(list(entry.folder.glob("*.safetensors"))) == 1


def test_a_merge_that_is_killed_or_finds_the_disk_full_loses_nothing(tmp_path, monkeypatch):
    def dying(*arguments, **options):
        raise KeyboardInterrupt

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    entry = Entry(tmp_path / "entry")
    for number in range(15):
        entry.add(*images(number, number + 1))
    monkeypatch.setattr(os, "fsync", lambda descriptor: monkeypatch.setattr(os, "fsync", full))  # One more fits.
    entry.add(*images(15, 16))
    monkeypatch.undo()
    assert len(list(entry.folder.glob("*.safetensors"))) == 16
    unlink = Path.unlink
    monkeypatch.setattr(
        Path, "unlink", lambda path, **rest: dying() if path.suffix == ".safetensors" else unlink(path, **rest)
    )
    with pytest.raises(KeyboardInterrupt):
        entry.add(*images(16, 17))
    monkeypatch.undo()
    assert_holds(entry, 0, 17)
    entry.add(*images(17, 18))
    assert len(list(entry.folder.glob("*.safetensors"))) == 1
    assert_holds(entry, 0, 18)


def test_a_cache_that_is_deleted_meanwhile_starts_again(tmp_path):
    entry = Entry(tmp_path / "entry")
    entry.add(*images(0, 2))
    shutil.rmtree(entry.folder)
    assert entry.find(images(0, 2)[0]).vectors is None
    entry.add(*images(0, 2))
    assert_holds(entry, 0, 2)


def add_and_read(folder, first):
    entry = Entry(folder)
    for number in range(first, first + 90):
        entry.add(*images(number, number + 1))
        assert_holds(entry, first, number + 1)


@pytest.mark.slow
def test_processes_that_add_merge_and_read_at_once_miss_nothing(tmp_path):
    processes = [FORKS.Process(target=add_and_read, args=(tmp_path, first)) for first in (0, 60, 120)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(TIMEOUT_SECONDS)
    assert [process.exitcode for process in processes] == [0, 0, 0]
    assert_holds(Entry(tmp_path), 0, 210)
    assert len(list(tmp_path.iterdir())) < 40
