"""The defaults that pre-training fits to the data and the encoder."""

import pytest

from ge2ae.benchmark.planner import plan_jobs
from ge2ae.benchmark.suite import PretrainStep, Suite
from ge2ae.config.loading import from_literal
from ge2ae.runs.planning import plan_run
from ge2ae.runs.pretrain import plan_pretraining


@pytest.mark.parametrize("options", [{}, {"effective_batch_size": 4}, {"optim_wrapper.optimizer.lr": 0.01}])
def test_pre_training_is_the_same_run_by_command_and_in_a_suite(options, shapes, tmp_path):
    options = {"model.backbone.arch": "micro", **options}
    data = {"data_root": str(shapes["none"]), "data_options": {}}
    suite = Suite(pretrain=[PretrainStep(name="a", data=data["data_root"], options=options)])
    (planned,) = plan_jobs(suite, tmp_path, {}, 1)
    in_suite = plan_run(from_literal(planned.job.recipe))
    assert in_suite.run_key == plan_pretraining(data | options, {}).run_key == plan_pretraining(data, options).run_key
    batch = options.get("effective_batch_size", 16)
    rate = options.get("optim_wrapper.optimizer.lr", 2.4e-3 * (batch / 4096) ** 0.5 * 768 / 128)
    assert in_suite.config.optim_wrapper.optimizer.lr == pytest.approx(rate)
    assert in_suite.config.auto_scale_lr.base_batch_size == batch
