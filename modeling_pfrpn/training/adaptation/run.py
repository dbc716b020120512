"""`adapt`: a detector from a few labelled images, in a fixed time and with no setting to choose."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from ...common.written import OutputDirectory
from ...model.modeling_pfrpn import PFRPNForObjectDetection
from ..classes.verdict import in_words
from .inputs import read_labels, read_unlabelled
from .schedule import Adaptation, Progress


@dataclass
class Adapted:
    """The detector, and what there is to say about it."""

    model: PFRPNForObjectDetection
    report: str


@contextmanager
def _progress_bar() -> Iterator[Progress]:
    with tqdm(total=100, bar_format="{l_bar}{bar}| {elapsed}", leave=False, mininterval=1) as bar:

        def show(text: str, share: float) -> None:
            bar.set_description(text, refresh=False)
            bar.update(max(int(100 * share) - bar.n, 0))

        yield show


def adapt(
    support: Any = None,
    labelled: Any = None,
    unlabelled: Any = None,
    output: str | Path | None = None,
    model: str | Path | None = None,
    device: str | torch.device | None = None,
    progress: Progress | None = None,
    overwrite: bool = False,
) -> Adapted:
    """Train a detector of the labels' classes.

    Args:
        support: Images with some of their boxes, in any form that few-shot detection takes.
        labelled: Images with all their boxes, empty ones included, in the same forms.
        unlabelled: A folder or a list of images, which few-shot detection labels.
        output: The folder to save it in. It is replaced only if it is as pfrpn wrote it, or with `overwrite`.
        model: The proposer to start from.
        progress: In place of the progress bar.
    """
    with ExitStack() as held:
        labels = read_labels(support, labelled)
        spare = read_unlabelled(unlabelled, labels.records)
        folder = None if output is None else held.enter_context(OutputDirectory(Path(output), overwrite).claimed())
        scratch = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="pfrpn-")))
        progress = progress or held.enter_context(_progress_bar())
        best = torch.accelerator.current_accelerator(check_available=True) or "cpu"
        detector = Adaptation(model, torch.device(device or best), scratch, progress)(labels, spare)
        if folder:
            progress("Saving", 0.98)
            with folder.creating() as draft:
                detector.save_pretrained(draft, repo_id=folder.path.name)
    return Adapted(detector, in_words(detector.config.training_summary))
