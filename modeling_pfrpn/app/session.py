"""One project on the page: what its tabs see, and what the models should do for it next."""

import itertools
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..common.errors import DataError, ImageError
from ..common.settings import read_json
from ..fewshot.examples import read_support
from ..fewshot.pipeline import FewShotPipeline
from ..labelling.project import exports
from ..labelling.project.project import Project
from ..training.adaptation.run import adapt
from ..training.classes.verdict import in_words
from .suggestions import Suggestions
from .worker import ASKED_FOR, BACKGROUND, OPEN_IMAGE, Task, Worker

TAB_SECONDS = 60
DOWNLOADS_KEPT = 3


@dataclass
class Tab:
    name: str
    wants_proposals: bool
    seen: float


class Session:
    """`version` changes whenever there is something new to show."""

    def __init__(self, project: Project, few_shot: FewShotPipeline, worker: Worker) -> None:
        self.project, self.worker = project, worker
        self.suggestions = Suggestions(project, few_shot, worker.watch)
        self.downloads: dict[str, Path] = {}
        self.status: dict[str, Any] | None = None
        self.problem, self.paused = "", False
        self._versions = itertools.count(time.time_ns())
        self.version = str(next(self._versions))
        self._tabs: dict[str, Tab] = {}
        self._jobs: list[Callable[[], None]] = []
        self._scratch = tempfile.TemporaryDirectory(prefix="pfrpn-")

    def changed(self) -> None:
        self.version = str(next(self._versions))
        self.worker.wake()

    def close(self) -> None:
        self._jobs.clear()
        self._tabs = {}
        self._scratch.cleanup()

    def look(self, tab: str, name: str, wants_proposals: bool) -> str | None:
        """Note which image a tab shows: the one that it asks for, or else the first unfinished."""
        names, images, now = self.project.names, self.project.labels.images, time.monotonic()
        shown = name if name in names else min(names, key=lambda one: bool(images[one].complete), default=None)
        live = {key: other for key, other in self._tabs.items() if now - other.seen < TAB_SECONDS and key != tab}
        self._tabs = ({tab: Tab(shown, wants_proposals, now)} if shown else {}) | live
        self.worker.wake()
        return shown

    def state(self, name: str | None) -> dict[str, Any]:
        version, labels, suggestions = self.version, self.project.labels, self.suggestions
        shown = {one: suggestions.shown(one, labels) for one in self.project.names if one in labels.images}
        suggested = Counter(found["label"] for results, _ in shown.values() for found in results)
        others = [one for one in shown if one != name and shown[one][1]]
        state: dict[str, Any] = {
            "version": version,
            "open": name,
            "image": None,
            "problem": self.problem,
            "paused": self.paused,
        }
        try:
            state["image"] = self._image(name, shown[name][0]) if name in shown else None
        except (ValueError, OSError) as error:
            state["problem"] = self.in_words(error)
        return state | {
            "images": [
                {"name": one, "done": bool(image.complete), "confirmed": len(image.boxes), "suggested": len(results)}
                for one, (results, _) in shown.items()
                for image in [labels.images[one]]
            ],
            "classes": [
                {"id": number, "name": label, "confirmed": labels.counts[number], "suggested": suggested[number]}
                for label, number in labels.class_ids.items()
            ],
            "most_useful": max(others, key=lambda one: shown[one][1], default=None),
            "agreement": labels.agreement,
            "model": suggestions.kind,
            "report": self._report() if suggestions.kind == "detector" else "",
            "threshold": suggestions.threshold,
            "status": self.status or ({"text": "Waiting for the models", "stoppable": True} if self._jobs else None),
            "notices": [self.in_words(notice) for notice in self.project.notices],
            "downloads": list(self.downloads),
        }

    def in_words(self, error: Exception | str) -> str:
        """Without the server's folders."""
        return " ".join(str(error).split()).replace(f"{self.project.root}/", "")

    def _report(self) -> str:
        return in_words(read_json(self.project.detector_folder / "config.json")["training_summary"])

    def _image(self, name: str, suggested: list[Any]) -> dict[str, Any]:
        image = self.project.labels.images[name]
        size_wh = self.project.size_wh(name)
        if image.size_wh not in (None, size_wh):
            raise DataError(f"{name} has changed its size since it was labelled; restore it, or remove it")
        proposals = image.open_questions(self.suggestions.proposals.get(name, []))
        return asdict(image) | {
            "name": name,
            "revision": image.revision,
            "size": size_wh,
            "complete": bool(image.complete),
            "fresh": not self.suggestions.is_due(name),
            "draft": self.suggestions.has_draft(name),
            "suggestions": [
                {"box": list(one["box"].values()), "class_id": one["label"], "score": one["score"]} for one in suggested
            ],
            "proposals": [{"box": list(one["box"].values())} for one in proposals],
        }

    def next_task(self) -> Task | None:
        suggestions, key = self.suggestions, self.suggestions.key
        tabs = [tab for tab in self._tabs.values() if time.monotonic() - tab.seen < TAB_SECONDS]

        def task(urgency: int, work: Callable[[], None], is_stale: Callable[[], bool], **status: Any) -> Task:
            return Task(urgency, partial(self._run, work, status), is_stale)

        def is_closed(name: str) -> bool:
            return all(tab.name != name for tab in self._tabs.values())

        for name, wants_proposals in ((tab.name, tab.wants_proposals or key is None) for tab in tabs):
            if suggestions.is_due(name):
                work, text = partial(suggestions.update, name, self.changed), "Finding objects in this image"
                return task(OPEN_IMAGE, work, lambda: suggestions.key != key or is_closed(name), text=text)  # noqa: B023
            if wants_proposals and name not in suggestions.proposals:
                work, text = partial(suggestions.propose, name), "Proposing boxes"
                return task(OPEN_IMAGE, work, partial(is_closed, name), text=text)
        if job := next(iter(self._jobs), None):
            return task(ASKED_FOR, partial(self._run_job, job), lambda: job not in self._jobs, text="Starting")
        names = self.project.names if tabs and not self.paused else []
        if not (due := list(filter(suggestions.is_due, names))):
            return None
        name = next((one for one in due if one > tabs[0].name), due[0])
        status = {"text": f"Suggesting: {len(due)} images to go", "share": 1 - len(due) / len(names), "stoppable": True}
        work = partial(suggestions.update, name)
        return task(BACKGROUND, work, lambda: self.paused or suggestions.key != key, **status)

    def _run(self, work: Callable[[], None], status: dict[str, Any]) -> None:
        self.status, self.version = status, str(next(self._versions))
        try:
            work()
        except Exception as error:  # The thread serves everyone, and must outlive any one failure.
            self.problem = self.in_words(error)
        finally:
            self.status, self.version = None, str(next(self._versions))

    def _run_job(self, job: Callable[[], None]) -> None:
        try:
            job()
        finally:
            with suppress(ValueError):
                self._jobs.remove(job)

    def _progress(self, text: str, share: float) -> None:
        self.worker.check()
        self.status, self.version = {"text": text, "share": share, "stoppable": True}, str(next(self._versions))

    def stop(self, stop: bool) -> None:
        """Drop what was asked for, if anything was; otherwise pause or resume the background."""
        self.paused = stop and (self.paused or not self._jobs)
        self._jobs.clear()

    def ask(self, job: Callable[[], None]) -> None:
        if job not in self._jobs:
            self._jobs.append(job)

    def adapt(self) -> None:
        project, labels, few_shot = self.project, self.project.labels, self.suggestions.few_shot
        records = [project.record(name, labels, labels.classes.__getitem__) for name in labels.examples(project.names)]
        options: dict[str, Any] = {"model": few_shot.model.name_or_path, "device": few_shot.device}
        adapt(records, output=project.detector_folder, progress=self._progress, overwrite=True, **options)
        project.use_detector(labels.class_ids)
        self.suggestions.chosen_threshold = None

    def export(self, key: str, kind: str, everything: bool) -> None:
        folder = Path(tempfile.mkdtemp(dir=self._scratch.name))
        file = self._exported(kind, everything, folder)
        for stale in list(self.downloads)[: 1 - DOWNLOADS_KEPT]:
            shutil.rmtree(self.downloads.pop(stale).parent)
        self.downloads[key] = file

    def _exported(self, kind: str, everything: bool, folder: Path) -> Path:
        project, labels = self.project, self.project.labels
        if kind == "detector":
            if not labels.detector or any(
                labels.classes.get(number) != name for name, number in labels.detector.items()
            ):
                raise DataError("There is no detector with today's classes: adapt one first.")
            return Path(shutil.make_archive(str(folder / "detector"), "zip", project.detector_folder))
        if not (names := [name for name in project.names if everything or labels.images[name].complete]):
            raise DataError("No image is finished yet. Finish one, or choose all images.")
        if kind == "support":
            support = read_support(
                [project.record(one, labels, labels.classes.__getitem__) for one in labels.examples(names)]
            )
            support.declared = labels.class_ids
            support.save(file := folder / "support.safetensors")
            return file
        rows = []
        for done, name in enumerate(names):
            self._progress(f"Preparing the download: {len(names) - done} images to go", done / len(names))
            try:
                if self.suggestions.is_due(name):
                    self.suggestions.update(name)
                found = [
                    one | {"label": labels.classes[one["label"]]} for one in self.suggestions.shown(name, labels)[0]
                ]
                rows.append(exports.row(project, labels, name, found))
            except ImageError as error:
                self.problem = f"Left out of the download: {self.in_words(error)}"
        return exports.TABLES[kind](project, labels, rows, folder)
