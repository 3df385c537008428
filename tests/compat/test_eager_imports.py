"""A start imports no library that only a rare component needs, and those components still work."""

import pytest

from tests.helpers.support import python

pytestmark = pytest.mark.slow

LIBRARIES = "['matplotlib', 'sklearn', 'transformers', 'wandb']"
#: It prints the libraries that a start has imported, and then every registered name.
START = f"""
import gc, sys
gc.disable()
from ge2ae.compat import eager_imports
{{before}}
import ge2ae.plugin, ge2ae.benchmark.run, ge2ae.benchmark.job
print(sorted(sys.modules.keys() & {LIBRARIES}))

from mmengine.registry import Registry, root
from mmdet.models.utils import vlfuse_helper
waiting = [each for each in vars(root).values() if isinstance(each, Registry)]
for registry in waiting:
    waiting += registry.children.values()
print(sorted((each.name, each.scope, name) for each in waiting for name in each.module_dict), vlfuse_helper.BertConfig)
"""
USES = """
import numpy as np, torch
from mmdet.models.dense_heads import paa_head
from mmdet.models.language_models import bert
from mmdet.models.task_modules import InterpolateTracklets
from mmdet.utils import mot_error_visualize
from mmengine.optim import build_optim_wrapper

optimizer = build_optim_wrapper(torch.nn.Linear(2, 2), dict(optimizer=dict(type="Adafactor"))).optimizer
track = np.array([[frame, 1, frame, 0, frame + 5, 5, 1] for frame in (1, 2, 3, 4, 5, 6, 9)], float)
smoothed = InterpolateTracklets(use_gsi=True).forward(track)
figure = mot_error_visualize.plt.figure()
things = [optimizer, bert.BertConfig.from_dict({}), paa_head.skm.GaussianMixture(2), figure]
print([type(each).__module__.partition(".")[0] for each in things], smoothed.round(3).tolist())
"""


def test_the_libraries_wait_until_they_are_used_and_nothing_else_differs():
    deferred = python("-c", START.format(before="") + USES)
    assert deferred.returncode == 0, deferred.stderr
    # `ge2ae.compat` has imported mmengine's optimisers by then, so mmdet and timm alone are as they come.
    eager = python("-c", START.format(before="eager_imports.DEFERRED.clear()") + USES)
    assert deferred.stdout.splitlines()[0] == "[]"
    assert eager.stdout.splitlines()[0] == LIBRARIES
    assert deferred.stdout.splitlines()[1:] == eager.stdout.splitlines()[1:]
    assert "['transformers', 'transformers', 'sklearn', 'matplotlib']" in deferred.stdout
