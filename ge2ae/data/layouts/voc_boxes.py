"""Pascal VOC's XML, one file for each image: as VOC keeps it, or beside the images, as labelling tools write it."""

import os
from pathlib import Path

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.labels import voc
from ge2ae.data.labels.boxes import check_objects
from ge2ae.data.labels.image_sizes import labelled_size
from ge2ae.data.labels.unlabelled_images import MISSING_LABEL_FILE
from ge2ae.data.labels.voc_xml import XYXY, first_pixel_of, instance_of, read_voc_file
from ge2ae.data.listing import IMAGE_FOLDERS, ImageFinder, is_file, is_folder, is_image_name, subfolder
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import read_splits
from ge2ae.utils.errors import DataError

XML_FOLDERS = ("annotations", "annotation", "labels", "xml", "xmls")


def read(root: Path, options: DataOptions) -> Dataset | None:
    """Read VOC's XML by the lists in `ImageSets/Main/`, or wherever else it lies."""
    image_sets = _image_sets(root, options)
    loose = voc.LooseFiles(root, options)
    splits = image_sets or loose.splits()
    return read_files(splits, loose, options, are_image_sets=bool(image_sets)) if splits else None


def read_files(
    splits: dict[str, list[Path]], loose: voc.LooseFiles, options: DataOptions, are_image_sets: bool = False
) -> Dataset:
    """Read the XML files of each split, or those that its lists name."""
    reader = _XmlReader(loose, options)
    are_listed = any(files[0].suffix.lower() == ".txt" for files in splits.values())

    def read_split(files: list[Path]) -> list[Sample]:
        if are_image_sets:
            samples = [reader.listed(_listed_xml_file(line), line.list_file) for line in voc.read_lists(files)]
        elif are_listed:
            samples = [reader.listed(path, files[0]) for path in loose.listed(files[0])]
        else:
            samples = list(map(reader.sample, files))
            images = loose.images_beside([sample["img_path"] for sample in samples], is_only_split=len(splits) == 1)
            samples += [reader.unlabelled(image, files[0].with_name(f"{Path(image).stem}.xml")) for image in images]
        reader.files.extend(files)
        return [sample | {"img_id": image_id} for image_id, sample in enumerate(samples)]

    train, evaluation = read_splits(splits, options, read_split, may_join=True)
    samples = [*train.samples, *evaluation.samples]
    objects = [each for sample in samples for each in sample["instances"]]
    classes = tuple(sorted({each.name for each in objects}))
    declared = {each.name for sample in train.samples for each in sample["instances"]}
    label_of = {name: label for label, name in enumerate(classes)}
    box_format = options.box_format or XYXY
    first_pixel = first_pixel_of(objects) if options.first_pixel is None else options.first_pixel
    for sample in samples:
        size = (sample["width"], sample["height"])
        stated = sample["instances"]
        sample["instances"] = [instance_of(each, label_of[each.name], box_format, first_pixel, size) for each in stated]

    notes = (f"VOC boxes count pixels from {first_pixel} (set by --data-option first_pixel=0|1).", *reader.notes())
    dataset = Dataset(
        loose.root, classes, train, evaluation, notes=notes, label_files=tuple(reader.files), options=options
    )
    return check_objects(dataset, box_format, None if are_listed else "skip", declared)


class _XmlReader:
    """Turns XML files into samples whose `instances` are still as they are written, and finds their images."""

    def __init__(self, loose: voc.LooseFiles, options: DataOptions) -> None:
        self.loose = loose
        self.options = options
        self.finder = ImageFinder()
        self.files: list[Path] = []
        self.renamed = 0
        self.image_folders: dict[Path, list[Path]] = {}

    def sample(self, path: Path) -> Sample:
        self.files.append(path)
        content = read_voc_file(path)
        image = self._find_image(path, content.filename)
        width, height = content.size or labelled_size(image, self.options)
        return {"img_path": image, "height": height, "width": width, "instances": content.objects}

    def listed(self, path: Path, list_file: Path) -> Sample:
        """Read the XML file that a list names, or else take its image alone."""
        if is_file(path):
            return self.sample(path)
        image = self.finder.look_for(path.stem, self._folders(path)) or self.loose.image_of(path)
        if image is None:
            raise DataError(
                f"{list_file} lists {path.stem!r}, which has no XML and no image. Add both, or remove the line."
            )
        return self.unlabelled(str(image), path)

    def unlabelled(self, image: str, path: Path) -> Sample:
        """Return the sample of an image whose XML file would be `path`."""
        width, height = labelled_size(image, self.options)
        return {"img_path": image, "height": height, "width": width, "instances": [], MISSING_LABEL_FILE: path}

    def notes(self) -> list[str]:
        renamed = (
            f"{self.renamed} XML files have another <filename> than their own. The image of their own name is read."
        )
        return [*([renamed] if self.renamed else []), *self.finder.notes()]

    def _folders(self, path: Path) -> list[Path]:
        if path.parent not in self.image_folders:
            self.image_folders[path.parent] = _image_folders(path.parent, self.loose.root)
        return self.image_folders[path.parent]

    def _find_image(self, path: Path, filename: str) -> str:
        """Find an XML file's image. Its own name comes first, as in VOC's devkit: renaming leaves <filename> stale."""
        folders = self._folders(path)
        stated_name = filename.replace("\\", "/").rpartition("/")[2]
        stated_stem = os.path.splitext(stated_name)[0]  # noqa: PTH122 (`Path` reads "." as no name)
        own_names = [stated_name, path.stem] if stated_stem == path.stem else [path.stem]
        for name in own_names:
            image = self.finder.look_for(name, folders)
            if image:
                if filename and path.stem not in (stated_name, stated_stem):
                    self.renamed += 1
                return image
        if stated_stem not in ("", path.stem):
            owner = path.with_name(stated_stem + path.suffix)
            if owner.is_file():
                raise DataError(f"{path} has no image of its name, and names that of {owner.name}. Remove it.")
        name = filename or path.stem
        if not self.finder.look_for(name, folders):
            elsewhere = self.loose.image_of(path)
            if elsewhere:
                return str(elsewhere)
        return self.finder.find(name, path, [*folders[1:], folders[0]])


def _image_sets(root: Path, options: DataOptions) -> dict[str, list[Path]]:
    """Return the lists in `ImageSets/Main/`, if there are XML files beside them."""

    def has_xml_files(year: Path) -> bool:
        folder = subfolder(year, XML_FOLDERS)
        return folder is not None and options.allows_labels_from(folder, root) and any(folder.rglob("*.[xX][mM][lL]"))

    return voc.image_sets(root, voc.DETECTION, options) if voc.has_year_with(root, has_xml_files) else {}


def _listed_xml_file(line: voc.ListLine) -> Path:
    """Return the XML file that a line names, or where it should be."""
    folder = subfolder(line.year, XML_FOLDERS) or line.year / "Annotations"
    name = line.name.replace("\\", "/")
    for stem in (name, os.path.splitext(name)[0], Path(name).stem):  # noqa: PTH122 (keeps the subfolders)
        for suffix in (".xml", ".XML"):
            path = folder / (stem + suffix)
            if is_file(path):
                return path
    return folder / f"{name.rpartition('.')[0] if is_image_name(name) else name}.xml"


def _image_folders(folder: Path, root: Path) -> list[Path]:
    """Return where the images of a folder of XML files may lie: in it, or under a folder of images beside or above."""
    found = [folder]
    for parent in (folder, *folder.parents):
        images = (
            subfolder(parent, [voc.IMAGES, *IMAGE_FOLDERS])
            if parent.is_relative_to(root) and is_folder(parent)
            else None
        )
        if images is None:
            continue
        inner = folder.relative_to(parent).parts[1:]
        found.append(images.joinpath(*inner))
        if inner and inner[0].lower() in XML_FOLDERS:
            found.append(images)
    if folder != root and folder.name.lower() in XML_FOLDERS:
        found.append(folder.parent)
    return found


LAYOUT = Layout(
    "boxes",
    "Pascal VOC: Annotations/, JPEGImages/ and ImageSets/Main/, or an XML file for each image in train/ and val/",
    read,
    training_images=voc.training_images,
)
