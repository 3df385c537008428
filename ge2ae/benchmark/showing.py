"""What a benchmark prints at its end, for a terminal, a notebook or a pipe."""

import logging
import sys

from ge2ae.benchmark.options import LaunchOptions
from ge2ae.leaderboard.board import Board
from ge2ae.leaderboard.leaderboard import Leaderboard
from ge2ae.leaderboard.render import markdown, terminal
from ge2ae.leaderboard.render.verdict import verdict
from ge2ae.utils.logging import log, logger, output
from ge2ae.utils.screens import is_notebook, is_terminal, show_in_notebook
from ge2ae.utils.terminal import console_on


def show_results(board: Board, returned: Leaderboard, launch: LaunchOptions) -> None:
    """Show the verdict and the tables. `returned` is what the caller gets, which a notebook may display by itself."""
    is_wanted = launch.print_tables
    if is_wanted is None:
        is_wanted = logger.isEnabledFor(logging.INFO) and (is_notebook() or is_terminal(sys.stdout))
    if not is_wanted:
        return
    if is_notebook():
        show_in_notebook(returned)
    elif not is_terminal(sys.stdout):
        print(markdown.render(board), flush=True)
        log(verdict(board))  # Once more, since long tables push it off the screen.
    elif output.is_verbose:
        terminal.print_board(board, console_on(sys.stdout))
    else:
        terminal.print_summary(board, console_on(sys.stdout), launch.print_gains)
