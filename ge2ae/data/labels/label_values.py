"""What the labels in a table mean: which stand for no label, and which are spellings of one class."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from unicodedata import normalize

from ge2ae.data.labels.multi_label import check_single_labels
from ge2ae.data.options import DataOptions
from ge2ae.data.types import Sample
from ge2ae.utils.errors import DataError, format_list

#: How pandas, R and spreadsheets write a missing value.
MISSING = re.compile(r"nan|NaN|NAN|NA|<NA>|(?i:n/a|null)|\?|#(N/A|[A-Z/0]+[!?])")
#: What stands for a test label that is not public, unless a training image has it too.
PLACEHOLDER = re.compile(
    r"-(1|9+|100)(\.0)?|0\.\d*[1-9]\d*|[-?_x*]*|na|none|nil|unk|unknown|unlabell?ed|unclassified|undefined|hidden|withheld"
    r"|missing|placeholder|dummy|tb[ad]|todo|no[ _-]?label|test",
    re.IGNORECASE,
)
WHOLE_NUMBER = re.compile(r"(-?)0*(\d+?)([.,]0*)?")
#: In shorter names, such as `a` and `A` or `Aa` and `AA`, the case tells classes apart.
MIN_CASELESS_LENGTH = 3


def clean_label(cell: str, as_written: bool) -> str:
    """Return a cell with plain spaces and accents. A missing value is empty, unless labels are taken `as_written`."""
    label = normalize("NFC", " ".join(cell.split()))
    return "" if MISSING.fullmatch(label) and not as_written else label


def is_placeholder(label: str, trained: Collection[str]) -> bool:
    """Tell whether the label of a scored image only fills a gap, given the labels of the training images."""
    return not label or (label not in trained and bool(PLACEHOLDER.fullmatch(label)))


def unify_labels(samples: list[Sample], root: Path, options: DataOptions) -> list[str]:
    """Give each class one spelling, and return a note on that. Labels that are hardly one class each are refused."""
    if options.single_label:
        return []
    check_single_labels({sample["gt_label"] for sample in samples}, root)
    spellings = commonest_spellings(sample["gt_label"] for sample in samples)
    for sample in samples:
        sample["gt_label"] = spellings.get(sample["gt_label"], sample["gt_label"])
    labels = {sample["gt_label"].removesuffix(".0") for sample in samples}
    if labels >= {"-1", "0", "1", "2"} and "-2" not in labels:
        raise DataError(
            f"The labels in {root} are 0, 1, 2, … and -1, which often means no label. Remove the rows that have it. "
            "If -1 is a class, add --data-option single_label=true."
        )
    if not spellings:
        return []
    pairs = format_list(f"{rare!r} as {usual!r}" for rare, usual in spellings.items())
    cure = "To keep them apart, add --data-option single_label=true."
    return [f"These labels are read as another spelling: {pairs}. {cure}"]


def commonest_spellings(labels: Iterable[str]) -> dict[str, str]:
    """Map each rarer spelling of a class, such as `Cat` or `1.0`, to its commonest, such as `cat` or `1`."""
    spellings = defaultdict(list)
    for label, _ in Counter(labels).most_common():
        spellings[_plain(label)].append(label)
    return {other: commonest for commonest, *others in spellings.values() for other in others}


def _plain(label: str) -> str:
    text = normalize("NFKC", label)
    if number := WHOLE_NUMBER.fullmatch(text):
        return number[1] + number[2]
    return text.casefold().removesuffix(".") if len(text) >= MIN_CASELESS_LENGTH else label
