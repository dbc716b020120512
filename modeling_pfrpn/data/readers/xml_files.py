"""Pascal VOC, with one XML file an image, and CVAT's own XML, with one for all."""

from pathlib import Path, PurePath
from typing import Any

from lxml import etree

from ...common.errors import DataError
from ...common.settings import read_lines
from ...images.folders import images_under
from ..description import SourceDescription
from ..records import Annotations, Record
from ..splits import in_split, split_names, splits_of
from .entries import naming, stated_size
from .finder import LABEL_FOLDERS, ImageFinder
from .listing import Listing
from .shapes import box_round, ellipse_box, turned_box

ROOT_TAGS = {"annotation": "voc", "annotations": "cvat"}


def parse_xml(file: Path) -> Any:
    try:
        return etree.fromstring(file.read_bytes(), etree.XMLParser(resolve_entities=False, remove_comments=True))
    except etree.XMLSyntaxError as error:
        raise DataError(f"{file}: not valid XML: {error}") from error


def _inner_path(file: Path, root: Path) -> str:
    """The name that `ImageSets` gives a file."""
    parts = file.relative_to(root).with_suffix("").parts
    return "/".join(parts[parts[0].lower() in LABEL_FOLDERS :])


def _voc_split(files: list[Path], root: Path, source: SourceDescription) -> list[Path]:
    lists = {file.stem: file for file in sorted(root.glob("ImageSets/Main/*.txt"))}
    if not lists:
        return in_split(files, lambda file: splits_of(file.relative_to(root)), source.split, root)
    by_name = {_inner_path(file, root): file for file in files}

    def listed(stems: list[str]) -> list[str]:
        return [line.strip().replace("\\", "/") for stem in stems for line in read_lines(lists[stem]) if line.strip()]

    if source.split:
        chosen = in_split(list(lists), split_names, source.split, root)
    elif not (chosen := [stem for stem in lists if "train" in split_names(stem)] or [*lists.keys() & {"trainval"}]):
        held_out = set(listed([stem for stem in lists if split_names(stem) & {"val", "test"}]))
        return [file for name, file in by_name.items() if name not in held_out] or files
    names = listed(chosen)
    if missing := [name for name in names if name not in by_name]:
        raise DataError(f"{lists[chosen[0]]}: '{missing[0]}' has no XML file")
    return [by_name[name] for name in names]


def read_voc(source: SourceDescription, listing: Listing) -> Annotations:
    root, files = listing.root, listing.with_suffix(".xml")
    by_stem: dict[str, list[Path]] = {}
    for image in images_under(Path(source.images)) if source.images else listing.images:
        # VOC's own download has masks under the images' names.
        if not image.parent.name.startswith("Segmentation"):
            by_stem.setdefault(image.stem, []).append(image)
    files = files if listing.file else _voc_split(files, root, source)
    trees = ((file, parse_xml(file)) for file in files)
    records = [
        _voc_record(file, tree, _inner_path(file, root), by_stem.get(file.stem, []), source)
        for file, tree in trees
        if ROOT_TAGS.get(tree.tag) == "voc" or file.stem in by_stem
    ]
    if not records:
        raise listing.not_understood()
    return Annotations(records)


def _voc_record(file: Path, tree: Any, name: str, namesakes: list[Path], source: SourceDescription) -> Record:
    if ROOT_TAGS.get(tree.tag) != "voc":
        raise DataError(f"{file}: not VOC XML, which starts with <annotation>")
    stated = (tree.findtext("filename") or file.stem).strip()

    def nearness(image: Path) -> tuple[int, int, bool, bool]:
        shared = len(set(image.parent.parts) & set(file.parent.parts))
        return (
            shared,
            -len(image.parts),
            image.name == PurePath(stated).name,
            image.parent.name in ("JPEGImages", "images"),
        )

    # Files get renamed in pairs while the name inside stays, so an image of the same name comes first.
    ranks = sorted(map(nearness, namesakes), reverse=True)
    if len(ranks) > 1 and ranks[0] == ranks[1]:
        raise DataError(f"{file}: could be for {namesakes[0]} or {namesakes[1]}; set `images` to the right folder")
    image = max(namesakes, key=nearness) if namesakes else ImageFinder.beside(file, source)(stated)
    with naming(file):
        size = stated_size(tree.findtext("size/width"), tree.findtext("size/height"))
    record = Record(name, image, str(file), [], size_wh=size)
    for number, item in enumerate(tree.findall("object"), 1):
        with naming(f"{file}: object {number} needs a bndbox of four numbers"):
            record.boxes.append([float(item.findtext(f"bndbox/{key}", "")) for key in ("xmin", "ymin", "xmax", "ymax")])
        record.labels.append(item.findtext("name", "").strip() or "object")
    return record


def _cvat_box(shape: Any) -> list[float] | None:
    """None for what has no area: tags, points, lines and skeletons."""

    def numbers(*keys: str) -> list[float]:
        return [float(shape.attrib[key]) for key in keys]

    degrees = float(shape.get("rotation") or 0)
    if shape.tag == "box":
        box = numbers("xtl", "ytl", "xbr", "ybr")
        return turned_box(box, degrees, [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2]) if degrees else box
    if shape.tag == "polygon":
        return box_round(point.split(",") for point in shape.attrib["points"].split(";"))
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
        return ellipse_box(x, y, radius_x, radius_y, degrees)
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return [left, top, left + width, top + height]
    return None


def read_cvat(source: SourceDescription, listing: Listing) -> Annotations:
    entries, names = [], list[str]()
    for file in listing.with_suffix(".xml"):
        tree, finders = parse_xml(file), dict[str, ImageFinder]()
        if tree.find("track") is not None:
            raise DataError(f"{file}: tracks are not read; export as 'CVAT for images'")
        names += [label.findtext("name") for label in tree.iterfind("meta//labels/label")]
        for image in tree.iterfind("image"):
            subset = image.get("subset") or tree.findtext("meta/task/subset") or ""
            if subset not in finders:
                finders[subset] = ImageFinder.beside(file, source, file.parent / "images" / subset)
            with naming(f"{file}: image {image.get('id')}"):
                name, size = image.attrib["name"], stated_size(image.get("width"), image.get("height"))
                shapes = [(box, shape.attrib["label"]) for shape in image if (box := _cvat_box(shape))]
            record = Record(name, finders[subset](name), str(file), size_wh=size)
            record.boxes, record.labels = [box for box, _ in shapes], [label for _, label in shapes]
            entries.append((record, split_names(subset) | splits_of(file.relative_to(listing.root), True)))
    if not any(record.boxes for record, _ in entries):
        raise listing.not_understood()
    records = [record for record, _ in in_split(entries, lambda entry: entry[1], source.split, source.path)]
    return Annotations(records, {name: number for number, name in enumerate(dict.fromkeys(names), 1)})
