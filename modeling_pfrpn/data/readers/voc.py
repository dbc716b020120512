"""A Pascal VOC folder: one XML file an image."""

from pathlib import Path
from xml.etree import ElementTree

from ...common.errors import DataError
from ...images.folders import ImageFinder, images_under
from ..records import Record
from ..sources import Source


def read_voc(source: Source) -> tuple[list[Record], list[str]]:
    root = Path(source.path)
    folder = root / "Annotations" if (root / "Annotations").is_dir() else root
    files = sorted(path for path in folder.iterdir() if path.suffix.lower() == ".xml" and path.name[0] != ".")
    if source.split:
        listed = (root / "ImageSets" / "Main" / f"{source.split}.txt").read_text(encoding="utf-8-sig").splitlines()
        files = [folder / f"{line.strip()}.xml" for line in listed if line.strip()]
    choices = (
        [Path(source.images)]
        if source.images
        else [root / "JPEGImages", root / "images", root.parent / "JPEGImages" if root.name == "Annotations" else root]
    )
    images = next((choice for choice in choices if choice.is_dir()), root)
    by_stem: dict[str, list[Path]] = {}
    for path in images_under(images):
        by_stem.setdefault(path.stem, []).append(path)
    find = ImageFinder([images])
    records = [_read_file(file, by_stem.get(file.stem, []), find) for file in files]
    return records, sorted({label for record in records for label in record.labels})


def _read_file(file: Path, namesakes: list[Path], find: ImageFinder) -> Record:
    try:
        root = ElementTree.parse(file).getroot()
        size = [round(float(root.findtext(f"size/{side}", "").strip() or 0)) for side in ("width", "height")]
    except (ElementTree.ParseError, ValueError, OverflowError) as error:
        raise DataError(f"{file}: not valid VOC XML: {error}") from error
    # Files get renamed in pairs while the name inside stays, so an image of the same name comes first.
    image = namesakes[0] if len(namesakes) == 1 else find((root.findtext("filename") or file.stem).strip())
    record = Record(file.stem, image, str(file), [], size_wh=(size[0], size[1]) if all(size) else None)
    for index, item in enumerate(root.findall("object")):
        try:
            record.boxes.append(
                [float(item.findtext(f"bndbox/{name}", "")) for name in ("xmin", "ymin", "xmax", "ymax")]
            )
        except ValueError as error:
            raise DataError(f"{file}: object {index + 1} needs a bndbox of four numbers: {error}") from error
        record.labels.append(item.findtext("name", "").strip() or "object")
    return record
