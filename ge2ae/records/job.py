"""A job's folder, `OUT/jobs/NAME/`: what is to run, and how its last try ended. Nothing here imports torch."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from ge2ae.records.result import FitEntry
from ge2ae.utils.errors import UserError
from ge2ae.utils.storage import read_json, write_json

FORMAT_VERSION = 1
JOBS = "jobs"
RUNS = "runs"
FEATURES = "features"
MODULES = "modules"
#: Benchmarks share this lock on their folder, and `ge2ae clean` takes it alone.
IN_USE_LOCK = ".in_use"
JOB_NAME = "job.json"
STATE_NAME = "state.json"
LOG_NAME = "log.txt"
SLURM_ID_NAME = "slurm_id"
#: The most jobs in one process, since each keeps a few files open.
MAX_SHARING = 64


@dataclass(frozen=True)
class SuitePlace:
    """Which task of a versioned suite a job belongs to."""

    #: The suite's name and version, such as `mieb@1`.
    suite: str
    #: The task's index among the `tasks` of the uncut suite.
    index: int
    tasks: int
    #: How the command departs from the suite.
    changes: tuple[str, ...] = ()
    #: What the suite says of itself.
    about: str | None = None


@dataclass(frozen=True)
class ResultKey:
    """Where the job's result goes on the leaderboard, which shows it as missing or failed until then."""

    task: str
    dataset: str
    dataset_fingerprint: str
    protocol_name: str
    protocol_fingerprint: str
    encoder: str
    group: str
    pretrain_seed: int | None
    transfer_seed: int | None
    dataset_digest: str | None = None
    dataset_origin: str | None = None
    suite: SuitePlace | None = None
    fit: FitEntry | None = None
    #: The scored split, if it is one of the dataset's own.
    eval_split: str | None = None


@dataclass(frozen=True)
class StoredPlan:
    """What a job's process needs of a plan beside its config. It opens the encoder and data, and checks them."""

    source: str | None
    image_size: int
    protocol: dict[str, object]
    settings: dict[str, object]
    adjustments: dict[str, object]
    data_digest: str
    encoder_kind: str | None
    #: An earlier job has yet to train the encoder, so its hash is not among the settings.
    awaits_encoder: bool
    #: With a list of scored splits, the files that none of them uses.
    unused: dict[str, int] | None = None


@dataclass(frozen=True)
class Job:
    """One run of a benchmark, as `job.json` holds it. The names of the fields are keys of that file."""

    #: Its folder's name, which is safe in any path or script.
    name: str
    title: str
    #: The resolved config, as a Python literal. JSON would lose its tuples.
    recipe: str
    #: The working directory that the recipe's paths start from.
    directory: str
    #: When it was planned. It is the same for all jobs of one command, except in an old folder.
    planned_at: float
    devices: int = 1
    #: The jobs that must finish first.
    after: list[str] = field(default_factory=list)
    #: The jobs among `after` whose scores choose its learning rate.
    trials: list[str] = field(default_factory=list)
    #: Its place on the leaderboard, or `None` for pre-training and for a trial.
    cell: ResultKey | None = None
    #: Whether its work is to try further rates while the best of `trials` is at an edge of the grid.
    widens: bool = False
    #: `None` in an old folder, whose jobs are read for the leaderboard, and written anew before they run.
    plan: StoredPlan | None = None
    #: Where the planning process found modules, for a user's own code on a cluster's nodes.
    python_path: list[str] = field(default_factory=list)
    #: The key of its process. It is the same for all probes of one encoder's weights and one folder.
    shares: str | None = None
    #: Whether it runs first in that process, since its pass over the images serves the others too.
    leads: bool = False
    #: The layers that the benchmark reads of its encoder, if several. A pass over the images stores them all.
    layers: list[int] = field(default_factory=list)


def group_by_process(jobs: Iterable[Job]) -> list[list[Job]]:
    """Return the jobs of each process, in the order in which it runs them."""
    sharing: dict[str, list[Job]] = {}
    for job in jobs:
        sharing.setdefault(job.shares or job.name, []).append(job)
    ordered = (sorted(group, key=lambda job: not job.leads) for group in sharing.values())
    return [group[start : start + MAX_SHARING] for group in ordered for start in range(0, len(group), MAX_SHARING)]


@dataclass(frozen=True)
class State:
    """How a job's last try ended, as `state.json` holds it."""

    status: Literal["finished", "failed", "stopped"]
    cause: str = ""
    run_key: str = ""
    #: The headline metric. `None` for a trial that diverged.
    score: float | None = None
    #: The whole grid and its scores, in the state of a job that widens a sweep.
    rates: list[float] = field(default_factory=list)
    scores: list[float | None] = field(default_factory=list)


@dataclass(frozen=True)
class JobFolder:
    """The files of the job `name` in the benchmark folder `out`."""

    out: Path
    name: str

    @property
    def path(self) -> Path:
        return self.out / JOBS / self.name

    @property
    def log(self) -> Path:
        return self.path / LOG_NAME

    def job(self) -> Job:
        return read_json(self.path / JOB_NAME, Job, FORMAT_VERSION)

    def state(self) -> State | None:
        """Return how the last try ended, or `None`. A damaged file costs no more than another look at the run."""
        try:
            return read_json(self.path / STATE_NAME, State, FORMAT_VERSION)
        except UserError:
            return None

    def write(self, content: Job | State) -> None:
        name = JOB_NAME if isinstance(content, Job) else STATE_NAME
        write_json(self.path / name, {"format_version": FORMAT_VERSION, **asdict(content)})

    def clear_state(self) -> None:
        (self.path / STATE_NAME).unlink(missing_ok=True)
