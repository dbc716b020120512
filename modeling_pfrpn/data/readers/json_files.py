"""JSON annotations of any kind that is known by its content: one file, or a folder of them."""

from pathlib import Path, PurePath

from ...common.errors import DataError
from ...common.files import relative_path
from ...common.settings import read_json
from ..description import SourceDescription
from ..records import Annotations
from ..splits import in_split, splits_of
from .coco import is_coco, is_lists, read_coco, read_lists
from .label_studio import is_label_studio, read_label_studio
from .labelme import is_create_ml, is_labelme, read_create_ml, read_labelme
from .listing import Listing

KINDS = (
    (is_coco, read_coco),
    (is_labelme, read_labelme),
    (is_create_ml, read_create_ml),
    (is_label_studio, read_label_studio),
    (is_lists, read_lists),
)
KNOWN = "COCO, LabelMe, Label Studio, Create ML or lists of boxes by class"


def _read(file: Path, source: SourceDescription) -> Annotations | None:
    content = read_json(file)
    return next((read(content, file, source) for is_kind, read in KINDS if is_kind(content)), None)


def read_json_files(source: SourceDescription, listing: Listing) -> Annotations:
    if listing.file:
        if (whole := _read(listing.file, source)) is None:
            raise DataError(f"{listing.file}: not annotations that are understood ({KNOWN})")
        of_file = splits_of(PurePath(*listing.file.absolute().parts[-2:]), by_file_name=True)
        # A project stands for its folder, whose other splits are left out as for any format.
        if source.split or Path(source.path).is_dir():
            whole.records = in_split(
                whole.records,
                lambda record: of_file | splits_of(PurePath(relative_path(str(record.image)[:4096], listing.root))),
                source.split,
                listing.file,
            )
        return whole

    files, stems = listing.with_suffix(".json"), {image.stem for image in listing.images}
    # COCO keeps captions and key points of the same images beside the instances.
    files = [file for file in files if file.name.startswith("instances_")] or files
    files = in_split(
        files, lambda file: splits_of(file.relative_to(listing.root), file.stem not in stems), source.split, source.path
    )
    merged, described = Annotations([]), dict[object, Path]()
    for file in files:
        if (part := _read(file, source)) is None:
            if file.stem in stems:
                raise DataError(f"{file}: not annotations that are understood ({KNOWN})")
            continue
        for record in part.records:
            if (other := described.setdefault(record.image, file)) != file:
                raise DataError(
                    f"{source.path}: {other.name} and {file.name} describe one image; name the file to read"
                )
        for name, number in part.class_ids.items():
            taken = merged.class_ids.values()
            merged.class_ids.setdefault(name, max(taken) + 1 if number in taken else number)
        merged.records += part.records
    if not merged.records:
        raise listing.not_understood()
    return merged
