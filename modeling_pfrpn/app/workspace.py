"""One visitor's images, examples and results. Nothing here knows about the page."""

from dataclasses import dataclass, field
from pathlib import Path

from ..boxes.detections import CONFIDENT, Result, confident
from ..fewshot.examples import read_support
from ..fewshot.pipeline import FewShotPipeline
from ..fewshot.support import SupportSet
from ..images.reading import load_image
from ..labelling.outputs.tables import Row, write_coco

LOWEST_SCORE = 0.01


@dataclass
class Upload:
    path: str
    size_wh: tuple[int, int]
    proposals: list[Result]
    examples: list[Result] = field(default_factory=list)
    support: SupportSet | None = None
    detections: list[Result] = field(default_factory=list)


@dataclass
class Workspace:
    uploads: dict[str, Upload] = field(default_factory=dict)
    selected: Result | None = None
    support: SupportSet | None = None

    def add_image(self, detector: FewShotPipeline, path: str) -> str:
        """Propose boxes on an image, and return the name that it goes by."""
        name, copies = Path(path).name, 1
        while name in self.uploads and self.uploads[name].path != path:
            copies += 1
            name = f"{Path(path).stem} ({copies}){Path(path).suffix}"
        if name not in self.uploads:
            image = load_image(path, detector.proposer.needed_side())
            self.uploads[name] = Upload(path, image.size_wh, detector.proposer(image, all_from=CONFIDENT))
        return name

    def select(self, name: str, x: float, y: float, threshold: float) -> None:
        """Choose the smallest shown box under a point. Clicking again moves on to the next larger one."""

        def size(result: Result) -> float:
            left, top, right, bottom = result["box"].values()
            return (right - left) * (bottom - top) if left <= x <= right and top <= y <= bottom else 0

        under = sorted(filter(size, confident(self.uploads[name].proposals, threshold)), key=size)
        turn = under.index(self.selected) + 1 if self.selected in under else 0
        self.selected = under[turn % len(under)] if under else None

    def add_example(self, name: str, label: str) -> None:
        """Name the selected box. An image's examples stay together, so that none is another's background."""
        assert self.selected is not None
        upload = self.uploads[name]
        examples = [entry for entry in upload.examples if entry["box"] != self.selected["box"]] + [
            self.selected | {"label": label}
        ]
        upload.support = read_support(
            {
                "image": upload.path,
                "boxes": [entry["box"] for entry in examples],
                "labels": [entry["label"] for entry in examples],
            }
        )
        upload.examples, self.selected = examples, None
        self.support = SupportSet.join([upload.support for upload in self.uploads.values() if upload.support])

    def clear_examples(self) -> None:
        for upload in self.uploads.values():
            upload.examples, upload.support, upload.detections = [], None, []
        self.support = None

    def detect(self, detector: FewShotPipeline) -> None:
        for upload in self.uploads.values():
            upload.detections = detector(upload.path, support=self.support, threshold=LOWEST_SCORE)

    def rows(self, threshold: float) -> list[Row]:
        return [
            {
                "file_name": name,
                "width": upload.size_wh[0],
                "height": upload.size_wh[1],
                "objects": [found for found in upload.detections if found["score"] >= threshold],
            }
            for name, upload in self.uploads.items()
        ]

    def save(self, folder: Path, threshold: float) -> list[Path]:
        """Write the support set and the detections, and return the two files."""
        support, files = self.support, [folder / "support.safetensors", folder / "detections.json"]
        assert support is not None
        support.save(files[0])
        with files[1].open("w", encoding="utf-8") as file:
            write_coco(file, lambda: self.rows(threshold), support.class_ids)
        return files
