"""The sampler on shards that are too many to shuffle at once."""

import gc
import io
from collections import Counter
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

from ge2ae.data.pipeline.dataset import Ge2AEDataset
from ge2ae.data.shards import shared_buffer, shuffle
from ge2ae.engine.checkpoint import last_checkpoint
from ge2ae.engine.sampler import Ge2AEWholeBatchSampler
from tests.helpers.processes import Ranks, kill_while_saving, run
from tests.helpers.sharding import write_tar

IMAGES, BATCH, SHARDS, ROWS = 9600, 64, 8, 25


def content(number):
    Image.new("RGB", (4, 4), tuple(number.to_bytes(3))).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    """Sorted by class, which is the hardest to shuffle."""
    hub, tars = tmp_path_factory.mktemp("hub"), tmp_path_factory.mktemp("tars")
    for shard, numbers in enumerate(np.arange(IMAGES).reshape(SHARDS, -1).tolist()):
        images, labels = list(map(content, numbers)), [number // 100 for number in numbers]
        pq.write_table(pa.table({"image": images, "label": labels}), hub / f"train-{shard}.parquet", ROWS)
        write_tar(tars / f"train-{shard}.tar", {f"{n}.png": image for n, image in zip(numbers, images, strict=True)})
    return {"parquet": hub, "tars": tars}


@pytest.fixture(scope="module", params=["parquet", "tars"])
def dataset(request, roots):
    return Ge2AEDataset("none", str(roots[request.param]), "train", [])


def sampler(dataset, rank=0, ranks=1, epoch=0, drawn=0, full_shuffle=False):
    own = Ge2AEWholeBatchSampler(dataset, BATCH, seed=3, full_shuffle=full_shuffle)
    own.rank, own.world_size, own.epoch, own.drawn = rank, ranks, epoch, drawn
    return own


def test_an_epoch_has_each_image_once_with_its_own_bytes_and_mixed_batches(dataset):
    first, second = (list(sampler(dataset, epoch=epoch)) for epoch in (0, 1))
    assert sorted(index.sample for index in first) == list(range(IMAGES))
    assert all(index.content.read() == content(index.sample) for index in first[::50])
    assert np.mean([a.sample // 100 == b.sample // 100 for a, b in zip(first, second, strict=True)]) < 0.05
    classes = np.reshape([index.sample // 100 for index in first], (-1, BATCH))
    assert min(len(set(batch)) for batch in classes) >= 28  # A full shuffle gives 47 of these 96, on average.


@pytest.mark.parametrize("ranks", [2, 8])
def test_ranks_deal_out_one_order_and_resume_it_anywhere(ranks, dataset):
    def dealt(indexes):
        return [index._replace(content=index.content.read()) for index in indexes]

    whole = dealt(sampler(dataset, epoch=1))
    for drawn in (0, 70 * BATCH):
        shares = [sampler(dataset, rank, ranks, 1, IMAGES + drawn) for rank in range(ranks)]
        assert dealt(chain.from_iterable(zip(*shares, strict=True))) == whole[drawn:]


@pytest.mark.parametrize("ranks", [1, 8])
def test_a_block_is_read_whole_and_about_once_and_few_images_wait(ranks, dataset, monkeypatch):
    reads, read_shard_records = [], shuffle.read_shard_records
    monkeypatch.setattr(
        shuffle, "read_shard_records", lambda members: reads.append(members) or read_shard_records(members)
    )
    for rank in range(ranks):
        before = sum(map(len, reads))
        waiting = [sum(map(len, reads)) - before - taken for taken, _ in enumerate(sampler(dataset, rank, ranks), 1)]
        assert ranks > 1 or max(waiting) < 0.85 * IMAGES
    times = Counter((members[0].shard, members[0].block) for members in reads)
    assert sum(map(len, reads)) == IMAGES
    assert times.total() <= (1 if ranks == 1 else 1.25) * len(times)


def test_workers_get_the_bytes_and_no_file_stays_open(dataset, monkeypatch):
    monkeypatch.setattr(shared_buffer, "BUFFER_BYTES", 2**16)
    before, indexes = len(list(Path("/dev/fd").iterdir())), sampler(dataset)
    loader = DataLoader(Echo(), 100, sampler=indexes, num_workers=2, collate_fn=list)
    received = dict(chain.from_iterable(loader))
    assert len(received) == IMAGES
    assert all(received[number] == content(number) for number in range(0, IMAGES, 50))
    gc.collect()
    assert len(list(Path("/dev/fd").iterdir())) <= before + 4  # Of multiprocessing's own.


class Echo:
    def __getitem__(self, index):
        return index.sample, index.content.read()


def test_an_endless_stream_goes_through_one_epoch_after_another(dataset):
    stream = [index.sample for index in islice(Ge2AEWholeBatchSampler(dataset, BATCH, 0, endless=True), 2 * IMAGES)]
    assert sorted(stream[:IMAGES]) == sorted(stream[IMAGES:]) == list(range(IMAGES))


def test_the_order_of_blocks_is_that_of_stored_runs(roots):
    dataset = Ge2AEDataset("none", str(roots["parquet"]), "train", [])
    assert [index.sample for index in islice(sampler(dataset), 8)] == [129, 9377, 4240, 2253, 6640, 993, 2969, 7458]


@pytest.mark.slow
def test_pretraining_killed_and_resumed_on_two_ranks_ends_bit_for_bit(roots, encoder_file, tmp_path):
    options = ["train_cfg.max_epochs=2", "image_size=16", "effective_batch_size=480", "train_dataloader.batch_size=240"]
    inputs = ["--encoder", encoder_file, "--data-root", roots["parquet"]]
    command = ["train", "pretrain/ge2ae_own-images.py", *inputs, "--cfg-options", *options, "watch.images=16"]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    run(2, *command, "--work-dir", whole)
    extra = ["default_hooks.checkpoint.minutes=0", "train_dataloader.num_workers=2"]
    with Ranks(2, *command, *extra, "--work-dir", broken) as ranks:
        kill_while_saving(ranks, broken)
    assert torch.load(last_checkpoint(broken), weights_only=True)["meta"]["iter"] < 20
    run(2, *command, "--work-dir", broken, "--resume")
    expected, found = (torch.load(last_checkpoint(folder), weights_only=True) for folder in (whole, broken))
    torch.testing.assert_close(found["state_dict"], expected["state_dict"], rtol=0, atol=0)
