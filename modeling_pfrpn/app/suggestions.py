"""What the models suggest for a project's images, and which of that is out of date."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

from cachetools import LRUCache

from ..boxes.detections import CONFIDENT, LOWEST_SCORE, Result, confident
from ..common.digests import file_state, fingerprint
from ..detection.pipeline import DetectorPipeline
from ..fewshot.examples import read_support
from ..fewshot.pipeline import FewShotPipeline
from ..fewshot.support import SupportSet
from ..labelling.project.labels import Labels
from ..labelling.project.project import Project
from ..labelling.review import doubt
from ..model.modeling_pfrpn import PFRPNForObjectDetection

EXAMPLE_IMAGES = 16
"""Suggestions learn from so many of the last edited images, so that an edit stays quick. A detector learns from all."""
LOWEST_PROPOSAL = 0.4
DRAFT = "draft"


@dataclass
class Found:
    """An image's boxes from the model with this key. Their labels are class ids, which renaming does not change."""

    key: Hashable
    results: list[Result]
    shown: tuple[Any, list[Result], float] = field(default=(None, [], 0.0))


class Suggestions:
    def __init__(self, project: Project, few_shot: FewShotPipeline, watch: Callable[[Any], None]) -> None:
        self.project, self.few_shot, self._watch = project, few_shot, watch
        self.chosen_threshold: float | None = None
        self.proposals: LRUCache[str, list[Result]] = LRUCache(64)
        ids = project.labels.class_ids
        self._found = {
            name: Found(None, [result | {"label": ids[result["label"]]} for result in results])
            for name, results in project.imported_suggestions.items()
        }
        self._keyed: tuple[Labels | None, Hashable] = None, None
        self._example = lru_cache(4 * EXAMPLE_IMAGES)(self._read_example)
        self._model = lru_cache(1)(self._load)
        self._learnt: Hashable = None

    @property
    def kind(self) -> str:
        return "none" if self.key is None else "detector" if isinstance(self.key, str) else "examples"

    @property
    def threshold(self) -> float:
        return self.chosen_threshold or (CONFIDENT if self.kind == "detector" else self.few_shot.method.threshold)

    @property
    def key(self) -> Hashable:
        """All that the suggestions depend on: the detector's files, or the examples. None where there are neither."""
        project, labels, keyed = self.project, self.project.labels, self._keyed
        if keyed[0] is not labels:
            examples = tuple((name, labels.images[name]) for name in labels.examples(project.names, EXAMPLE_IMAGES))
            key: Hashable = examples if any(not box.crowd for _, image in examples for box in image.boxes) else None
            if labels.detector and project.detector_folder.is_dir():
                key = fingerprint(file_state(project.detector_folder))
            self._keyed = keyed = labels, key
        return keyed[1]

    def _read_example(self, name: str, image: Any) -> SupportSet:
        return read_support([self.project.record(name, Labels(images={name: image}), str)])

    def _load(self, key: Any) -> Callable[[Any], list[Result]]:
        few_shot = self.few_shot
        if isinstance(key, str):
            dtype = few_shot.model.dtype if few_shot.model.dtype_was_given else None
            model = PFRPNForObjectDetection.from_pretrained(self.project.detector_folder, dtype=dtype)
            self._watch(model)
            detector = DetectorPipeline(
                model, device=few_shot.device, tile_size=few_shot.tile_size, preset=few_shot.networks.looks
            )
            ids = self.project.labels.detector
            return lambda image: [one | {"label": ids[one["label"]]} for one in detector(image, threshold=LOWEST_SCORE)]
        return partial(self._from_examples, few_shot.encode_support(self._support(key)))

    def _support(self, key: Any) -> SupportSet:
        return SupportSet.join([self._example(*example) for example in key])

    def _from_examples(self, support: SupportSet, image: Any) -> list[Result]:
        found = self.few_shot(image, support=support, threshold=LOWEST_SCORE)
        return [one | {"label": int(one["label"])} for one in found]

    def is_due(self, name: str) -> bool:
        key, found = self.key, self._found.get(name)
        fresh = found is not None and (found.key is key or found.key == key)
        return key is not None and not fresh and not self.project.labels.images[name].complete

    def has_draft(self, name: str) -> bool:
        return name in self._found and self._found[name].key == (DRAFT, self.key)

    def update(self, name: str, on_draft: Callable[[], None] | None = None) -> None:
        """With `on_draft`, quicker suggestions come first where new examples are slow to learn, and it is told."""
        key = self.key
        try:
            is_new = isinstance(key, tuple) and key != self._learnt
            if on_draft and is_new and (draft := self.few_shot.draft_of(self._support(key))):
                self._found[name] = Found((DRAFT, key), self._from_examples(draft, self.project.path(name)))
                on_draft()
            self._found[name] = Found(key, self._model(key)(self.project.path(name)))
            self._learnt = key
        except Exception:
            # An image that fails is not tried again and again.
            self._found[name] = Found(key, [])
            raise

    def propose(self, name: str) -> None:
        try:
            options: dict[str, Any] = {"threshold": LOWEST_PROPOSAL, "tile_size": self.few_shot.tile_size}
            results = self.few_shot.proposer(self.project.path(name), **options)
        except Exception:
            self.proposals[name] = []
            raise
        self.proposals[name] = confident(results, LOWEST_PROPOSAL)

    def shown(self, name: str, labels: Labels) -> tuple[list[Result], float]:
        """An image's undecided boxes that reach the threshold, and how much it would teach."""
        found = self._found.get(name)
        if found is None or (found.key is not None and self.key is None):
            return [], 0.0
        if found.shown[0] != (inputs := (labels.images[name], labels.classes, self.threshold)):
            renamed = [one | {"label": now} for one in found.results if (now := labels.class_now(one["label"]))]
            undecided = labels.images[name].open_questions(renamed)
            found.shown = inputs, [one for one in undecided if one["score"] >= inputs[2]], doubt(undecided)
        return found.shown[1:]
