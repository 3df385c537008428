"""Masked pre-training, which has no score of its own."""

from ge2ae.benchmark.tasks import PRETRAIN, Task

TASK = Task(PRETRAIN, labels="none", rank=0)
