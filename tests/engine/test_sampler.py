from itertools import chain, count, islice

import pytest

from ge2ae.engine.sampler import Ge2AEWholeBatchSampler, plan_batches
from tests.helpers.advice import Advice


@pytest.mark.parametrize(("devices", "most", "expected"), [(8, 128, (128, 4)), (32, 500, (128, 1)), (2, 100, (64, 32))])
def test_the_effective_batch_is_kept(devices, most, expected):
    plan = plan_batches(4096, devices, most)
    assert (plan.per_device, plan.accumulation, plan.effective) == (*expected, 4096)


def test_a_batch_that_the_devices_do_not_divide_is_refused():
    Advice("cannot be split over").refusing(plan_batches, 16, 3, 2)
    assert plan_batches(16, 4, 2).effective == 16
    assert plan_batches(18, 3, 2).effective == 18


@pytest.mark.parametrize(("images", "expected"), [(3, 8), (16, 16), (17, 24)])
def test_an_epoch_is_whole_batches_and_shows_every_image(images, expected):
    indices = [draw.sample for draw in Ge2AEWholeBatchSampler(range(images), effective_batch_size=8, seed=0)]
    assert len(indices) == expected
    assert set(indices) == set(range(images))


@pytest.mark.parametrize("endless", [False, True])
def test_three_ranks_that_resume_draw_the_rest_of_one_ranks_stream(endless):
    def stream(rank=0, world_size=1, drawn=0):
        sampler = Ge2AEWholeBatchSampler(range(17), effective_batch_size=6, seed=3, endless=endless)
        sampler.rank, sampler.world_size, sampler.drawn = rank, world_size, drawn
        for epoch in count(0 if endless else drawn // 18):
            sampler.set_epoch(epoch)
            yield from sampler

    dealt = chain.from_iterable(zip(*(stream(rank, 3, drawn=24) for rank in range(3)), strict=False))
    assert list(islice(dealt, 60)) == list(islice(stream(), 24, 84))
