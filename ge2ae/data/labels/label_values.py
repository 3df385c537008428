"""What the labels in a table mean: which stand for no label, and which are spellings of one class."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from unicodedata import normalize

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


def merge_spellings(labels: Iterable[str]) -> dict[str, str]:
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
