"""The leaderboard of folders with finished runs. Nothing here imports torch or writes a file."""

from collections.abc import Collection, Sequence
from pathlib import Path

from ge2ae.leaderboard.board import Board, build_board, read_board, read_tests
from ge2ae.leaderboard.shipped import shipped_runs, with_shipped
from ge2ae.utils.errors import ConfigError, UserError, format_list


def load_board(folders: Sequence[Path], baseline: str | None, metric: str | None, shipped: bool | None = None) -> Board:
    """Build the board of the runs in some folders and packs, which must have a score, this baseline and this metric.

    Args:
        folders: The folders and the packs. Without any, the board is that of the shipped runs.
        baseline: The encoder that gains are shown over.
        metric: The metric that ranks.
        shipped: Whether to show all shipped encoders, or none. The default is those on the board's tasks and datasets.
    """
    if folders:
        board = read_board(folders, baseline, metric)
        if not board.tables:
            board = read_tests(folders, baseline, metric)
        if not board.tables:
            raise UserError(f"No scored runs are in {format_list(folders)}. Run `ge2ae benchmark` first.")
        if shipped is not False:
            board = with_shipped(board, everything=bool(shipped))
    else:
        board = build_board([] if shipped is False else shipped_runs(), baseline=baseline, metric=metric)
    metrics = dict.fromkeys(name for table in board.tables for name in table.metrics)
    if metric and metric not in metrics:
        raise ConfigError(f"No table here has the metric {metric!r}. Choose from: {format_list(metrics, 20)}.")
    check_baseline(baseline, board.encoders)
    return board


def check_baseline(baseline: str | None, encoders: Collection[str]) -> None:
    """Refuse a baseline that is not among these names of encoders."""
    if baseline and baseline not in encoders:
        raise ConfigError(f"The baseline {baseline!r} is no encoder here. Name one of: {format_list(encoders, 20)}.")
