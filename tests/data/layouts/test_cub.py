import pytest

from ge2ae.data.factory import read_dataset
from ge2ae.utils.errors import DataError
from tests.helpers.layouts import write
from tests.helpers.readings import labelled_names, split_sizes
from tests.helpers.support import save_distinct

CLASSES = ("001.Black_footed_Albatross", "002.Laysan_Albatross")


@pytest.fixture
def birds(tmp_path):
    root = tmp_path / "CUB_200_2011"
    rows = [(f"{name}/{label}{n}.jpg", label, int(n != 1)) for label, name in enumerate(CLASSES, 1) for n in range(3)]
    save_distinct(root / "images", *(row[0] for row in rows))
    columns = (*zip(*rows, strict=True), CLASSES)
    for name, column in zip(("images", "image_class_labels", "train_test_split", "classes"), columns, strict=True):
        write(root / f"{name}.txt", "".join(f"{number} {cell}\n" for number, cell in enumerate(column, 1)))
    return root


def test_the_official_splits_are_read(birds):
    first, second = CLASSES
    for root in (birds, birds.parent):
        assert labelled_names(root) == [
            [("10.jpg", first), ("12.jpg", first), ("20.jpg", second), ("22.jpg", second)],
            [("11.jpg", first), ("21.jpg", second)],
        ]
        assert split_sizes(root, "none") == [4]


def test_a_list_that_is_cut_short_is_refused(birds):
    write(birds / "train_test_split.txt", "1 1\n2 0\n")
    with pytest.raises(DataError, match="do not fit each other"):
        read_dataset("classes", birds)
