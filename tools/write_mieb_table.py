"""Writes MIEB's published scores of image classification into the package, from a checkout of its results.

git clone https://github.com/embeddings-benchmark/results mieb-results
python tools/write_mieb_table.py mieb-results COMMIT
"""

import argparse
import json
import subprocess
from collections import defaultdict
from pathlib import Path

from ge2ae.data.sources.catalogue import own_entries

TABLE = Path(__file__).parents[1] / "ge2ae/leaderboard/render/mieb.toml"
HEADER = """\
# MIEB's published accuracies, in percent, from https://github.com/embeddings-benchmark/results (CC0).
# tools/write_mieb_table.py writes this file. A row has the model, its revision and a score for each task, or "".
"""


def git(repository: Path, *arguments: str) -> str:
    return subprocess.run(["git", "-C", repository, *arguments], check=True, capture_output=True, text=True).stdout


def accuracy(result: dict) -> tuple[str, float]:
    """Return the one split that a result has, and its main score, which must be the accuracy."""
    ((split, (scores,)),) = result["scores"].items()
    if scores["main_score"] != scores["accuracy"]:
        raise ValueError(f"The main score of {result['task_name']} is not its accuracy.")
    return split, round(100 * scores["main_score"], 2)


def mieb_table(repository: Path, commit: str) -> str:
    """Return the text of the table, which has the tasks of the catalogue's entries."""
    commit = git(repository, "rev-parse", commit).strip()
    tasks = sorted({entry.mieb_task for entry in own_entries().values() if entry.mieb_task})
    splits: dict[str, str] = {}
    scores: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for path in map(Path, git(repository, "ls-tree", "-rz", "--name-only", commit, "results").split("\0")):
        if path.stem in tasks and len(path.parts) == 4:
            _, model, revision, _ = path.parts
            split, score = accuracy(json.loads(git(repository, "show", f"{commit}:{path.as_posix()}")))
            if splits.setdefault(path.stem, split) != split:
                raise ValueError(f"{path} is of the split {split}, and other models' are of {splits[path.stem]}.")
            scores[model.replace("__", "/"), revision][path.stem] = score

    lines = [f'commit = "{commit}"', "rows = ["]
    for key, found in sorted(scores.items()):
        row = [*key, *(found.get(task, "") for task in tasks)]
        lines.append(f"    {json.dumps(row)},")
    lines += ["]", "", "# The split that each task scores, in the order of the rows' scores.", "[splits]"]
    lines += [f'{task} = "{splits[task]}"' for task in tasks]
    return HEADER + "\n".join(lines) + "\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("repository", type=Path)
    parser.add_argument("commit")
    args = parser.parse_args()
    TABLE.write_text(mieb_table(args.repository, args.commit), encoding="utf-8")
