"""One sentence on who has the best scores, and whether that is more than noise."""

from collections import Counter

from ge2ae.leaderboard.board import Board, Table


def verdict(board: Board) -> str:
    contests = [table for table in board.tables if len(table.scored) > 1 and table.metrics]
    if not contests:
        return "No table has scores of two encoders, so there is nothing to compare."
    wins = Counter(table.scored[0].name for table in contests if not _is_tied(table))
    if not wins:
        return "The best scores are tied in every table."
    where = {
        name: "" if len(contests) == 1 else f" in {count} of {len(contests)} tables" for name, count in wins.items()
    }
    first, *others = (name for name, _ in wins.most_common())
    winners = f"{first} has the best score{where[first]}" + "".join(f", {name}{where[name]}" for name in others)
    if not (clear := sum(table.metrics[0] in table.scored[0].leads for table in contests)):
        return f"{winners}, but no lead is shown to be more than noise."
    leads = "the lead is" if len(contests) == 1 else "1 lead is" if clear == 1 else f"{clear} leads are"
    return f"{winners}, and {leads} outside the noise of the seeds, which leaves out that of the test images."


def _is_tied(table: Table) -> bool:
    first, second = (entry.scores[table.metrics[0]].mean for entry in table.scored[:2])
    return first == second
