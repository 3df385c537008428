"""Writes the manual's tables again from the records in results/.

python -m results.update             only writes the tables
python -m results.update SUITE OUT   first copies the records of a suite that has run into OUT
python -m results.update demo OUT    first copies those of `ge2ae demo --seeds 4 --out OUT`
python -m results.update signs OUT   first copies those of the README's command on GTSRB
python -m results.update picture OUT first copies those behind the README's picture
python -m results.update shipped OUT first copies the finished runs in OUT into the package, as known encoders
"""

import argparse
import re
from pathlib import Path

from results.records import RESULTS, copy_demo, copy_picture, copy_signs, copy_suite, ship
from results.tables import TABLES, markdown

PAGES = [RESULTS / "README.md", *sorted(RESULTS.parent.glob("docs/*.md"))]
BLOCK = re.compile(r"(<!-- table: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def with_current_tables(page: str) -> str:
    """Return the page with each marked table written again."""
    return BLOCK.sub(lambda block: f"{block[1]}\n{markdown(TABLES[block[2]]())}\n{block[3]}", page)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", nargs="?")
    parser.add_argument("out", nargs="?", type=Path, default=Path("work_dirs/study"))
    args = parser.parse_args()
    if args.suite == "demo":
        copy_demo(args.out)
    elif args.suite == "signs":
        copy_signs(args.out)
    elif args.suite == "picture":
        copy_picture(args.out)
    elif args.suite == "shipped":
        ship([args.out])
    elif args.suite:
        copy_suite(args.suite, args.out)
    for path in PAGES:
        path.write_text(with_current_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
