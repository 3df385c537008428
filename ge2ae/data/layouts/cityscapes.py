"""Cityscapes (Cordts et al., 2016), whose benchmark scores 19 of the 34 labels."""

from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.labels.mask_checks import refuse_placeholders
from ge2ae.data.labels.masks import IGNORED
from ge2ae.data.listing import candidate_roots, list_images, subfolder, subfolders
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import TRAIN_NAMES, choose_split, read_splits, unlabelled_split
from ge2ae.utils.errors import ConfigError, DataError

IMAGES = "leftImg8bit"
MASKS = "gtFine"
#: The `id` of each scored class, in the order of its `trainId`.
SCORED_IDS = (7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33)
#: By the ending of a mask's name. The second kind is made by the dataset's scripts.
MASK_CLASSES = {
    "labelIds": dict.fromkeys(range(34), IGNORED) | {value: label for label, value in enumerate(SCORED_IDS)},
    "labelTrainIds": {label: label for label in (*range(len(SCORED_IDS)), IGNORED)},
}


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read the fine annotations, by the ids of either kind of mask."""
    masks = _folder(root, MASKS)
    if not masks or not options.allows_labels_from(masks, root):
        return None
    images = _folder(root, IMAGES) or subfolder(root, ["images"])
    if images is None:
        raise DataError(f"{root} has {MASKS}/ and no {IMAGES}/. Unpack {IMAGES}_trainvaltest.zip there.")
    if options.ignore_index not in (None, (IGNORED,)):
        raise ConfigError(f"{root} is Cityscapes, which fixes what is ignored. Leave out ignore_index.")
    kind = next((kind for kind in MASK_CLASSES if any(masks.rglob(f"*_{kind}.png"))), "labelIds")
    mask_classes = MASK_CLASSES[kind]

    def samples(split: Path) -> list[Sample]:
        return [
            {"img_path": path, "seg_map_path": _mask_of(Path(path), images, masks, kind)} for path in list_images(split)
        ]

    splits = {folder.name: folder for folder in subfolders(images)}
    train, evaluation = read_splits(splits, options, samples, may_join=True)
    note = f"Cityscapes: the {kind} masks give the benchmark's {len(SCORED_IDS)} classes, and the others are ignored."
    dataset = Dataset(root, _class_names(), train, evaluation, mask_classes=mask_classes, notes=(note,))
    refuse_placeholders(dataset, options)
    return dataset


def training_images(root: Path, options: DataOptions) -> Dataset | None:
    """Return the training split's images, without reading a mask."""
    images = _folder(root, IMAGES)
    splits = {folder.name: folder for folder in subfolders(images)} if images else {}
    if not splits:
        return None
    name = choose_split(splits, "train_split", options.train_split, TRAIN_NAMES)
    return Dataset(root, (), unlabelled_split(name, list_images(splits[name]))) if name else None


def _folder(root: Path, name: str) -> Path | None:
    """Find the images or the masks. Each archive may have been unpacked into a folder of its own name."""
    found = (subfolder(parent, [name]) for parent in candidate_roots(root, [f"{name}_trainvaltest"]))
    return next(filter(None, found), None)


def _mask_of(image: Path, images: Path, masks: Path, kind: str) -> str:
    frame = image.stem.removesuffix(f"_{IMAGES}")
    mask = masks / image.relative_to(images).with_name(f"{frame}_{MASKS}_{kind}.png")
    if not mask.is_file():
        raise DataError(f"The image {image} has no mask. Add {mask}, or remove the image.")
    return str(mask)


def _class_names() -> tuple[str, ...]:
    import ge2ae.compat  # noqa: F401

    from mmseg.datasets import CityscapesDataset

    return tuple(CityscapesDataset.METAINFO["classes"])


LAYOUT = Layout("masks", f"Cityscapes: {IMAGES}/ and {MASKS}/", read, training_images=training_images)
