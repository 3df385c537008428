"""Pre-training, which has no score of its own."""

from ge2ae.tasks import PRETRAIN, Task
from ge2ae.tasks.methods import USUAL_METHOD, Method

TASK = Task(PRETRAIN, labels="none", rank=0)
METHOD = Method(USUAL_METHOD, "pretrain/ge2ae_own-images.py", fits_learning_rate=True)
