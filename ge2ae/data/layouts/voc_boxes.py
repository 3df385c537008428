"""Pascal VOC's XML, one file for each image: as VOC keeps it, or beside the images, as labelling tools write it."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from ge2ae.data.dataset import Dataset, Layout, Sample
from ge2ae.data.images import upright_size
from ge2ae.data.labels import voc
from ge2ae.data.labels.boxes import detection_dataset, instances_of
from ge2ae.data.listing import IMAGE_FOLDERS, ImageFinder, is_file, subfolder
from ge2ae.data.options import DataOptions
from ge2ae.data.splits import read_splits
from ge2ae.utils.errors import DataError
from ge2ae.utils.limits import MAX_COORDINATE, read_annotations

XML_FOLDERS = ("annotations", "annotation", "labels", "xml", "xmls")
CORNERS = ("xmin", "ymin", "xmax", "ymax")
IS_DIFFICULT = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}
#: Each takes the number of boxes or files that it is about.
ZERO_NOTE = "{} boxes have a corner at 0, so these files may count from 0."
THIN_NOTE = "{} boxes are one pixel wide or high, as a stray click leaves them."
RENAMED_NOTE = "{} XML files have another <filename> than their own. The image of their own name is read."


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
    root = loose.root
    reader = _XmlReader(loose, options)
    label_files: list[Path] = []

    def read_split(files: list[Path]) -> list[Sample]:
        label_files.extend(files)
        if files[0].suffix.lower() == ".txt":
            files = list(map(_listed_xml_file, voc.read_lists(files))) if are_image_sets else loose.listed(files[0])
            label_files.extend(files)
        return [reader.sample(path, image_id) for image_id, path in enumerate(files)]

    train, evaluation = read_splits(splits, options, read_split)
    instances = instances_of([*train.samples, *evaluation.samples])
    classes = tuple(sorted({instance["bbox_label"] for instance in instances}))
    label_of = {name: label for label, name in enumerate(classes)}
    for instance in instances:
        instance["bbox_label"] = label_of[instance["bbox_label"]]
    return detection_dataset(root, classes, train, evaluation, notes=reader.notes(), files=label_files)


class _XmlReader:
    """Turns XML files into samples, and counts what deserves a note over both splits."""

    def __init__(self, loose: voc.LooseFiles, options: DataOptions) -> None:
        self.loose = loose
        self.first_pixel = 1 if options.first_pixel is None else options.first_pixel
        self.finder = ImageFinder()
        self.note_counts: Counter[str] = Counter()
        self.image_folders: dict[Path, list[Path]] = {}

    def sample(self, path: Path, image_id: int) -> Sample:
        """Read one file. Each object's `bbox_label` is still the name of its class."""
        content = _parse(path)
        image = self._find_image(path, _text(content, "filename"))
        width = round(_number(content, "size/width", path, default="0"))
        height = round(_number(content, "size/height", path, default="0"))
        if min(width, height) <= 0:
            width, height = upright_size(image)
        # A `part`, such as a person's head, lies inside an object and is none itself.
        instances = [self._instance(element, path) for element in content.findall("object")]
        return {"img_path": image, "img_id": image_id, "height": height, "width": width, "instances": instances}

    def notes(self) -> list[str]:
        first = f"VOC boxes count pixels from {self.first_pixel} (set by --data-option first_pixel=0|1)."
        counted = [
            note.format(self.note_counts[note])
            for note in (RENAMED_NOTE, ZERO_NOTE, THIN_NOTE)
            if self.note_counts[note]
        ]
        return [first, *counted, *self.finder.notes()]

    def _find_image(self, path: Path, filename: str) -> str:
        """Find an XML file's image. Its own name comes first, as in VOC's devkit: renaming leaves <filename> stale."""
        if path.parent not in self.image_folders:
            self.image_folders[path.parent] = _image_folders(path.parent, self.loose.root)
        folders = self.image_folders[path.parent]
        stated_name = filename.replace("\\", "/").rpartition("/")[2]
        stated_stem = os.path.splitext(stated_name)[0]  # noqa: PTH122 (`Path` reads "." as no name)
        own_names = [stated_name, path.stem] if stated_stem == path.stem else [path.stem]
        for name in own_names:
            image = self.finder.look_for(name, folders)
            if image:
                if filename and path.stem not in (stated_name, stated_stem):
                    self.note_counts[RENAMED_NOTE] += 1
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

    def _instance(self, element: Element, path: Path) -> dict[str, Any]:
        name = " ".join(_text(element, "name").split())
        difficult = _text(element, "difficult").lower()
        if not name:
            raise DataError(f"An object in {path} has no <name>. Give it its class.")
        if difficult not in IS_DIFFICULT:
            raise DataError(f"An object in {path} has the <difficult> {difficult!r}. Write 0 or 1.")
        left, top, right, bottom = (_number(element, f"bndbox/{corner}", path) for corner in CORNERS)
        left, right = sorted([left, right])
        top, bottom = sorted([top, bottom])
        if max(right, bottom) <= 1 and (right % 1 or bottom % 1):
            raise DataError(f"A box in {path} is in shares of its image, and VOC's are in pixels. Export it again.")
        if self.first_pixel and min(left, top) == 0:
            self.note_counts[ZERO_NOTE] += 1
        if self.first_pixel and (left == right or top == bottom):
            self.note_counts[THIN_NOTE] += 1
        # The pixel numbered 1 spans 0 to 1, and the box holds its last pixel too.
        left = max(left - self.first_pixel, 0)
        top = max(top - self.first_pixel, 0)
        area = (right - left) * (bottom - top)
        instance = {"bbox": [left, top, right, bottom], "bbox_label": name, "area": area, "ignore_flag": 0}
        if IS_DIFFICULT[difficult]:
            instance |= {"ignore_flag": 1, "difficult": True}
        return instance


def _image_sets(root: Path, options: DataOptions) -> dict[str, list[Path]]:
    """Return the lists in `ImageSets/Main/`, if there are XML files beside them."""

    def has_xml_files(year: Path) -> bool:
        folder = subfolder(year, XML_FOLDERS)
        return folder is not None and options.allows_labels_from(folder, root) and any(folder.rglob("*.[xX][mM][lL]"))

    return voc.image_sets(root, voc.DETECTION, options) if voc.has_year_with(root, has_xml_files) else {}


def _listed_xml_file(line: voc.ListLine) -> Path:
    folder = subfolder(line.year, XML_FOLDERS) or line.year / "Annotations"
    name = line.name.replace("\\", "/")
    for stem in (name, os.path.splitext(name)[0], Path(name).stem):  # noqa: PTH122 (keeps the subfolders)
        for suffix in (".xml", ".XML"):
            path = folder / (stem + suffix)
            if is_file(path):
                return path
    raise DataError(
        f"{line.list_file} lists {name!r}, and there is no {folder / name}.xml. Add it, or remove the line."
    )


def _image_folders(folder: Path, root: Path) -> list[Path]:
    """Return where the images of a folder of XML files may lie: in it, or under a folder of images beside or above."""
    found = [folder]
    for parent in (folder, *folder.parents):
        images = subfolder(parent, [voc.IMAGES, *IMAGE_FOLDERS]) if parent.is_relative_to(root) else None
        if images is None:
            continue
        inner = folder.relative_to(parent).parts[1:]
        found.append(images.joinpath(*inner))
        if inner and inner[0].lower() in XML_FOLDERS:
            found.append(images)
    if folder != root and folder.name.lower() in XML_FOLDERS:
        found.append(folder.parent)
    return found


def _parse(path: Path) -> Element:
    try:
        content = ElementTree.fromstring(read_annotations(path).lstrip())  # Some tools start with an empty line.
    except DefusedXmlException as error:
        raise DataError(f"{path} declares entities, which VOC's XML has none of. Remove its DOCTYPE.") from error
    except (ParseError, ValueError, LookupError) as error:
        raise DataError(f"{path} is not valid XML in UTF-8 ({error}). Export it again.") from error
    if content.tag != "annotation":
        raise DataError(f"{path} holds <{content.tag}>, and VOC's XML holds <annotation>. Export it as Pascal VOC.")
    return content


def _text(element: Element, name: str) -> str:
    return (element.findtext(name) or "").strip()


def _number(element: Element, name: str, path: Path, default: str = "") -> float:
    text = _text(element, name)
    with suppress(ValueError):
        number = float(text or default)
        if abs(number) <= MAX_COORDINATE:
            return number
    raise DataError(f"In {path}, {name} is {text!r}. Write a number of pixels.")


LAYOUT = Layout(
    "boxes",
    "Pascal VOC: Annotations/, JPEGImages/ and ImageSets/Main/, or an XML file for each image in train/ and val/",
    read,
    training_images=voc.training_images,
)
