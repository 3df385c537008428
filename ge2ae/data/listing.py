"""Finds files in a dataset's folder: its images, splits and lists, and the image that an annotation names."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from itertools import product
from pathlib import Path
from unicodedata import normalize
from urllib.parse import unquote

from ge2ae.data.image_cache import IMAGE_CACHE, TAG_NAME
from ge2ae.data.options import DataOptions
from ge2ae.utils.errors import DataError, format_list

#: Where a name without a suffix fits several files, the earlier suffix wins.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm"),
    *(".heic", ".heif", ".hif", ".avif", ".jpe", ".pbm", ".pnm", ".tga"),
)
#: How JPEG, PNG, GIF, TIFF, WebP, HEIF and AVIF files begin.
IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|....ftyp(hei[cx]|mif1|avif)", re.DOTALL
)
#: A name that ends so states its kind, or is an editor's backup. `photo`, `2019.03.01` and `a.jpg?w=800` do not.
STATED_KIND = re.compile(r"(\.[a-z][a-z0-9]*|~)$", re.IGNORECASE)
IMAGE_FOLDERS = ("images", "image", "imgs", "img", "img_dir")
MASK_FOLDERS = ("masks", "mask", "annotations", "labels", "label", "ann", "ann_dir")
TABLE_SUFFIXES = (".csv", ".tsv")
LABEL_SUFFIXES = (*TABLE_SUFFIXES, ".json", ".jsonl", ".txt", ".xml", ".yaml", ".mat", ".xls", ".xlsx", ".parquet")
#: Files that stand for no image. Any other may, since there is no end to the formats of cameras and scanners.
NO_IMAGE_SUFFIXES = (
    *LABEL_SUFFIXES,
    *(".md", ".rst", ".cff", ".bib", ".html", ".doc", ".docx", ".log", ".yml", ".toml", ".ini", ".cfg", ".names"),
    *(".py", ".pyc", ".ipynb", ".sh", ".m", ".r", ".pt", ".pth", ".ckpt", ".safetensors", ".onnx", ".pkl"),
    *(".db", ".cache", ".xmp", ".aae", ".cls", ".md5", ".sha256", ".url", ".lnk"),
    *(".keras", ".pb", ".tflite", ".joblib", ".bat", ".ps1", ".tex", ".ppt", ".pptx"),
)
#: How the names of other such files begin: TensorBoard's logs, and the icon that macOS puts in a folder.
NO_IMAGE_PREFIXES = ("readme", "licen", "makefile", "dockerfile", "events.out.tfevents", "icon\r")
PREDICTIONS_MARKER = ".ge2ae-predictions"
#: A folder that has all the files of one of these is a run's, a job's, or one of predictions.
OUTPUT_MARKERS = ({".lock", "settings.json"}, {"lock", "job.json"}, {PREDICTIONS_MARKER})
#: Label Studio serves a local file as `/data/local-files/?d=folder/name`.
PATH_SEPARATORS = re.compile(r"/+|\?d=")
#: As in `scan_mask.png` or `scan_mask_1.png` beside `scan.jpg`. `_L` is left out, since it also means "left".
MASK_ENDING = re.compile(r"[-_. ](masks?|labels?|seg|segmentation|gt)([-_ ]?\d+)?(?=\.\w+$)", re.MULTILINE)


def is_ignored(name: str) -> bool:
    """Tell whether a file or folder is hidden, our own output, or left by an archiver or a NAS indexer.

    Such leftovers often look like images.
    """
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "work_dirs")


def is_image_name(name: str) -> bool:
    """Tell whether a file name has an image's suffix, in any case."""
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_image_file(folder: str, name: str) -> bool:
    """Tell whether a file is an image: by its suffix, or by its first bytes if it has none, as after a download."""
    if is_image_name(name):
        return True
    if STATED_KIND.search(name) or not is_file(path := Path(folder, name)):
        return False
    with suppress(OSError), path.open("rb") as file:
        return bool(IMAGE_START.match(file.read(12)))
    return False


def may_be_image(name: str) -> bool:
    """Tell whether a file without an image's suffix may be an image in a format that is not read."""
    lower = name.lower()
    return not (lower.endswith((*IMAGE_SUFFIXES, *NO_IMAGE_SUFFIXES)) or lower.startswith(NO_IMAGE_PREFIXES))


def is_file(path: Path) -> bool:
    """Tell whether a path from an annotation is a file. Unlike `Path.is_file`, it does not raise on a long name."""
    return os.path.isfile(path)  # noqa: PTH113


def is_folder(path: Path) -> bool:
    """Tell whether a path from an annotation is a folder. Unlike `Path.is_dir`, it does not raise on a long name."""
    return os.path.isdir(path)  # noqa: PTH112


def subfolders(folder: Path) -> list[Path]:
    """List the folders directly inside a folder.

    Args:
        folder: The folder to list.

    Returns:
        The subfolders in sorted order, without hidden ones and leftovers such as `__MACOSX`.
    """
    with os.scandir(folder) as entries:  # Unlike `iterdir`, it tells folders from files without a call for each.
        return sorted(folder / entry.name for entry in entries if entry.is_dir() and not is_ignored(entry.name))


def subfolder(folder: Path, names: Iterable[str]) -> Path | None:
    """Return the first of `names` that is a subfolder of `folder`, in any case."""
    present = {path.name.lower(): path for path in subfolders(folder)}
    return next((present[name.lower()] for name in names if name.lower() in present), None)


def file_in(folder: Path, name: str) -> Path:
    """Return the path of a file in a folder. If it is there in another case, as Windows allows, that is the path."""
    if (folder / name).is_file() or not folder.is_dir():
        return folder / name
    with suppress(OSError):
        return min((path for path in folder.iterdir() if path.name.lower() == name.lower()), default=folder / name)
    return folder / name


def candidate_roots(folder: Path, names: Iterable[str]) -> list[Path]:
    """Return `folder` and those of `names` inside it, since archives and torchvision wrap a dataset in a folder."""
    return [folder, *(folder / name for name in names if (folder / name).is_dir())]


def list_tables(folder: Path) -> list[Path]:
    """List the CSV and TSV files directly inside a folder."""
    paths = sorted(folder.iterdir())
    return [path for path in paths if path.suffix.lower() in TABLE_SUFFIXES and not is_ignored(path.name)]


def list_images(folder: Path) -> list[str]:
    """List the images in a folder, at any depth.

    Args:
        folder: The folder to search. Links are followed.

    Returns:
        The images' paths, in an order that is the same on every machine.
    """
    return sorted(f"{parent}/{name}" for parent, names in walk(str(folder)) for name in names if is_image_name(name))


def walk(
    folder: str, skip_errors: bool = False, ancestors: frozenset[str] = frozenset()
) -> Iterator[tuple[str, list[str]]]:
    """Yield each folder of a tree with the names of its files, without hidden files and our own output.

    Args:
        folder: The top of the tree.
        skip_errors: Count a folder that cannot be read as one file, in place of raising `DataError`.
        ancestors: The real paths of the folders above, by which a link back up the tree is known.
    """
    real_path = os.path.realpath(folder)
    if real_path in ancestors:
        return
    try:
        with os.scandir(folder) as listing:
            entries = {entry.name: entry.is_dir() for entry in listing}
    except OSError as error:
        if not skip_errors:
            raise DataError(f"The folder {folder} cannot be read ({error.strerror}). Mend or move it.") from error
        entries = {"unreadable": False}
    if _is_output(folder, entries.keys()):  # Its files would change the data.
        return
    yield folder, [name for name, is_dir in entries.items() if not is_dir and name[0] != "."]
    for name, is_dir in entries.items():
        if is_dir and not is_ignored(name):
            yield from walk(f"{folder}/{name}", skip_errors, ancestors | {real_path})


def _is_output(folder: str, names: Set[str]) -> bool:
    is_image_cache = TAG_NAME in names and Path(folder).name == IMAGE_CACHE
    return is_image_cache or any(markers <= names for markers in OUTPUT_MARKERS)


def list_label_files(root: Path) -> list[str]:
    """List what may be label files at the top and one folder down, for a message about a folder in no layout."""
    paths = (path for folder in (root, *subfolders(root)) for path in sorted(folder.iterdir()))
    found = (path for path in paths if path.suffix.lower() in LABEL_SUFFIXES and not is_ignored(path.name))
    return [str(path.relative_to(root)) for path in found]


class ImageFinder:
    """Finds the images that the annotations of one split name.

    Each name is looked for by itself: whole, and then by ever shorter ends of its path, so that a path from another
    machine works. Only if all of that fails are the case and the suffix of the file's name ignored.

    Args:
        folders: Where to look for every name, in order.
        suffixes: What to append to a name without an image's suffix, in order of preference. Without them, such a name
            must fit one image alone.
    """

    def __init__(self, folders: Iterable[Path] = (), suffixes: Sequence[str] = ()) -> None:
        self.folders = [folder for folder in dict.fromkeys(folders) if folder.is_dir()]
        self.suffixes = suffixes
        #: By path, the names of the images that were found under another spelling or in another folder.
        self.inexact: dict[str, str] = {}
        self._name_of: dict[str, str] = {}
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def find(self, name: str, where: object, folders: Iterable[Path] = ()) -> str:
        """Return the path of an image, or raise `DataError`.

        Args:
            name: The image as the annotation names it.
            where: What lists the name, for messages.
            folders: Where to look first, for this name alone.
        """
        folders = [*folders, *self.folders]
        path = self.look_for(name, folders)
        if path is None:
            cure = f"Put it in {folders[0]}." if folders else "Restore it."
            raise DataError(f"{where} lists the image {name}, which is not there. {cure}")
        self.check_unique(path, name, where)
        return path

    def look_for(self, name: str, folders: list[Path], shorten: bool = True) -> str | None:
        """Return the path of an image in the first of `folders` that has it. `shorten` allows ends of the name."""
        whole = name.replace("\\", "/")
        for search in (self._exactly, self._loosely):
            for end in _path_ends(whole) if shorten else [whole]:
                for folder in folders:
                    path = search(folder, end)
                    if path is None:
                        continue
                    if not self._name_of and folder in self.folders:  # The split's other images most likely lie there.
                        self.folders.remove(folder)
                        self.folders.insert(0, folder)
                    if end != whole or not Path(path).name.startswith(Path(end).name):
                        self.inexact[path] = name
                    return path
        return None

    def check_unique(self, path: str, name: str, where: object) -> None:
        """Refuse a second name for one file, since one of the two images is then missing."""
        other = self._name_of.setdefault(path, name)
        if other != name:
            raise DataError(f"{where} lists {other} and {name}, and both can only be {path}. Restore the missing one.")

    def notes(self) -> list[str]:
        """Say how many images were not found as they are named."""
        if not self.inexact:
            return []
        path, name = next(iter(self.inexact.items()))
        return [f"{len(self.inexact)} images are not where their annotations say. For one, {name} is {path}."]

    def _exactly(self, folder: Path, name: str) -> str | None:
        suffixes = [""] if is_image_name(name) else ["", *self.suffixes]
        spellings = dict.fromkeys([name, normalize("NFC", name), normalize("NFD", name)])  # macOS stores accents apart.
        for suffix, spelling in product(suffixes, spellings):
            path = folder / (spelling + suffix)
            if is_file(path):
                return str(path)
        return None

    def _loosely(self, folder: Path, name: str) -> str | None:
        """Match a file's name in any case, as Windows does, and without its suffix, as VOC's lists give it."""
        path = folder / name
        if path.parent not in self._listings:
            self._listings[path.parent] = _images_by_spelling(path.parent)
        matches = self._listings[path.parent].get(_casefold(path.name), [])
        same_stem = [match for match in matches if _stem(match) == path.name]
        if len(same_stem) == 1:
            matches = same_stem
        if len(matches) > 1:
            raise DataError(f"{path} may be any of {format_list(matches)}. Keep one.")
        return str(path.parent / matches[0]) if matches else None


def _path_ends(name: str) -> Iterator[str]:
    """Yield a path and ever shorter ends of it, and then the same with a URL's escapes undone."""
    yield name
    for spelling in dict.fromkeys([name, unquote(name)]):
        parts = PATH_SEPARATORS.split(spelling)
        start = 1 if spelling == name else 0
        for first in range(start, len(parts)):
            end = "/".join(parts[first:])
            if end:
                yield end


def _images_by_spelling(folder: Path) -> dict[str, list[str]]:
    """Index a folder's images by their case-folded names, with and without the suffix."""
    if not is_folder(folder):
        return {}
    images = defaultdict(list)
    for name in filter(is_image_name, sorted(os.listdir(folder))):  # noqa: PTH208 (a `Path` for each is slow)
        images[_casefold(name)].append(name)
        images[_casefold(_stem(name))].append(name)
    return images


def _casefold(name: str) -> str:
    return normalize("NFC", name).casefold()


def _stem(name: str) -> str:
    return name.rpartition(".")[0] or name


class ImageLister:
    """Lists images without the masks that lie among them, and remembers those over all folders of one dataset."""

    def __init__(self, options: DataOptions) -> None:
        self.keep_masks = options.keep_masks
        self.masks: list[str] = []

    def notes(self) -> tuple[str, ...]:
        """Name the masks that were left out."""
        if not self.masks:
            return ()
        return (
            f"{len(self.masks)} images are named like the masks of others, and are left out: "
            f"{format_list(sorted(self.masks), 2)}. To read them as images, add --data-option keep_masks=true.",
        )

    def list(self, folder: Path) -> list[str]:
        """List the images at any depth, in an order that is the same on every machine."""
        images = {
            parent: [name for name in names if is_image_file(parent, name)] for parent, names in walk(str(folder))
        }
        paths = []
        for parent, names in images.items():
            masks = set() if self.keep_masks else _masks_among(parent, images)
            self.masks += (f"{parent}/{name}" for name in masks)
            paths += [f"{parent}/{name}" for name in names if name not in masks]
        return sorted(paths)


def _masks_among(folder: str, images: dict[str, list[str]]) -> set[str]:
    """Return the files of `folder` that are named for an image in it, or for a folder of masks, above or beside it."""
    parent, _, folder_name = folder.rpartition("/")
    if folder_name.lower() in MASK_FOLDERS:
        siblings = [f"{parent}/{name}" for usual in IMAGE_FOLDERS for name in (usual, usual.title(), usual.upper())]
        originals = [name for other in (parent, *siblings) for name in images.get(other, ())]
        candidates = images[folder]
    elif MASK_ENDING.search("\n".join(images[folder]).lower()):  # One search, since a folder may hold a million.
        originals = images[folder]
        candidates = [name for name in originals if MASK_ENDING.search(name.lower())]
    else:
        return set()
    stems = {_stem(name.lower()) for name in originals}
    return {name for name in candidates if _stem(MASK_ENDING.sub("", name.lower())) in stems}
