"""`Leaderboard`, which `ge2ae.evaluate` returns, and the files that a benchmark keeps up to date."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ge2ae.leaderboard.board import Board, read_board
from ge2ae.leaderboard.files import check_may_overwrite, write_leaderboard
from ge2ae.leaderboard.load import Run
from ge2ae.leaderboard.render import FORMATS, html, markdown
from ge2ae.leaderboard.render.data import RankRow, ScoreRow, overall_rows, score_rows
from ge2ae.leaderboard.render.sheets import text_tables
from ge2ae.leaderboard.render.verdict import verdict
from ge2ae.leaderboard.shipped import with_shipped
from ge2ae.records.predictions import read_predictions
from ge2ae.utils.errors import ConfigError, format_list
from ge2ae.utils.locks import lock
from ge2ae.utils.logging import warn

if TYPE_CHECKING:
    import pandas

#: The formats that a benchmark writes into its folder.
PUBLISHED = ("md", "html", "json")
PUBLISHING_LOCK = ".publishing"


class Leaderboard:
    """The results of a benchmark, with their confidence intervals, ranks and verdict.

    It prints as Markdown, and shows as tables in a notebook. It holds every run in the benchmark's folder, including
    those of earlier calls.

    Attributes:
        rows: A dictionary for each table, encoder and metric, as in `leaderboard.json`. A table's best encoder comes
            first, and an encoder's headline metric.
        overall: A dictionary for each encoder, with its `rank` across the tables and that rank's interval from
            `rank_low` to `rank_high`. The best comes first.
        verdict: Who has the best scores, and whether the lead is more than noise.

    Example:
        ```python
        board = ge2ae.evaluate(["mine.safetensors", "hf:facebook/dinov2-small"], ["knn:photos/"], out="work_dirs/board")
        print(board.verdict)
        for row in board.rows:
            print(row["encoder"], row["metric"], row["mean"], row["low"], row["high"])
        ```
    """

    rows: list[ScoreRow]
    overall: list[RankRow]
    verdict: str

    def __init__(self, board: Board | None = None, asked_for: Mapping[str, str] | None = None) -> None:
        self._board = board or Board([])
        # The encoder's name for each run key of the call that made this. Earlier runs may have had the same name.
        self._asked_for = asked_for or {}
        self.rows = list(score_rows(self._board))
        self.overall = list(overall_rows(self._board))
        self.verdict = verdict(self._board)

    def run_folder(
        self, encoder: str, task: str, dataset: str | None = None, *, split: str | None = None, shots: int | None = None
    ) -> Path:
        """Return the folder of a run, which `ge2ae.load_model` opens.

        Args:
            encoder: The encoder's name.
            task: The task, such as `"linear"`.
            dataset: The dataset's name. It is needed only if the task ran on several.
            split: The scored split. Of several that one fit has scored, the default is the first.
            shots: The number of shots. It is needed only if the task ran with several.

        Returns:
            The folder of the first seed's run. Choosing the best seed would inflate its score.

        Raises:
            ConfigError: If no table has such a run, or more than one. A packed or a shipped run has no folder.
        """
        return self._find_run(encoder, task, dataset, split, shots).folder

    def predictions(
        self, encoder: str, task: str, dataset: str | None = None, *, split: str | None = None, shots: int | None = None
    ) -> list[dict[str, str | int | float]]:
        """Return a row for each image that a run scored, as in its `predictions.csv`.

        Args:
            encoder: The encoder's name.
            task: The task, such as `"linear"`.
            dataset: The dataset's name. It is needed only if the task ran on several.
            split: The scored split. Of several that one fit has scored, the default is the first.
            shots: The number of shots. It is needed only if the task ran with several.

        Returns:
            The rows of the first seed's run, which `pandas.DataFrame` takes. In classification, each has `path`,
            `label`, `predicted`, `confidence` and `group`.

        Raises:
            UserError: If no table has such a run, or more than one, or if the run's folder lacks the file.
        """
        run = self._find_run(encoder, task, dataset, split, shots)
        return read_predictions(run.folder, run.record.dataset.eval_size)

    def _find_run(self, encoder: str, task: str, dataset: str | None, split: str | None, shots: int | None) -> Run:
        tables = [table for table in self._board.tables if table.task == task and dataset in (None, table.dataset)]
        tables = [table for table in tables if split in (None, table.split) and shots in (None, table.protocol.shots)]
        own = [(table, entry, [run for run in entry.runs if run.is_own]) for table in tables for entry in table.scored]
        requested = [
            (table, [run for run in runs if self._asked_for.get(run.record.run_key) == encoder])
            for table, _, runs in own
        ]
        named = [(table, runs) for table, entry, runs in own if runs and entry.name == encoder]
        current = [(table, runs) for table, runs in named if not table.superseded] or named
        found = [(table, runs) for table, runs in requested if runs] or current
        fits = {(table.family, table.protocol.shots) for table, _ in found}
        splits = {id(table) for table, _ in found}
        if len(fits) == 1 and len(splits) > 1:
            found = [min(found, key=lambda each: each[0].split_place)]
        firsts = [runs[0] for _, runs in found]
        if len(firsts) != 1:
            listed = format_list(run.folder for run in firsts) or "none"
            counts = dict.fromkeys(str(table.protocol.shots) for table, _ in found)
            cure = f" Choose one by shots, from {format_list(counts)}." if len(counts) > 1 else ""
            datasets = dict.fromkeys(table.dataset for table, _ in found)
            cure += f" Choose one by dataset, from {format_list(datasets)}." if len(datasets) > 1 else ""
            raise ConfigError(
                f"{len(firsts)} tables have a {task} run of {encoder}, and not one. Their runs: {listed}.{cure}"
            )
        return firsts[0]

    def to_pandas(self) -> "pandas.DataFrame":
        """Return `rows` as a data frame. This needs pandas.

        Returns:
            A frame with one column for each key of a row.
        """
        import pandas

        return pandas.DataFrame(self.rows)

    def __repr__(self) -> str:
        return "\n\n".join([self.verdict, *map(markdown.table_as_markdown, text_tables(self._board))])

    def _repr_html_(self) -> str:
        return html.render_for_notebook(self._board)


def check_can_publish(out: Path) -> None:
    """Refuse a benchmark's folder in which `write_leaderboards` would overwrite a user's file."""
    if out.exists() and not out.is_dir():
        raise ConfigError(f"{out} is a file. Give a folder as --out.")
    for suffix in PUBLISHED:
        check_may_overwrite(out / f"leaderboard.{suffix}")


def write_leaderboards(
    out: Path, baseline: str | None, metric: str | None = None, shipped: bool = True
) -> Board | None:
    """Write the leaderboard of a benchmark's folder into it, and return the board. `None` if it has no table.

    A lock makes sure that of two writers, the one who has seen more runs writes last.
    """
    with lock(out / PUBLISHING_LOCK, wait=True):
        board = read_board([out], baseline, metric)
        if not board.tables:
            return None
        if shipped:
            board = with_shipped(board)
        if baseline and baseline not in board.encoders:
            warn(f"Several encoders are named {baseline!r}. For gains, choose one by `ge2ae leaderboard --baseline`.")
        for suffix in PUBLISHED:
            write_leaderboard(out / f"leaderboard.{suffix}", FORMATS[suffix](board), suffix)
    return board
