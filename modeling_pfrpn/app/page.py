"""`pfrpn app`: a Gradio page on the few-shot pipeline."""

import html
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from ..boxes.detections import CONFIDENT, confident
from ..fewshot.pipeline import FewShotPipeline
from ..images.reading import ImageError
from ..labelling.outputs.drawing import draw, drawing_scale
from .workspace import Workspace

try:
    import gradio as gr
except ImportError as error:
    raise ImportError("the page needs Gradio: install pfrpn with its 'app' extra") from error

SELECTED = "selected"
A_DAY = 24 * 3600


def _shown(workspace: Workspace, name: str | None, threshold: float) -> Image.Image | None:
    if name not in workspace.uploads:
        return None
    upload = workspace.uploads[name]
    marked = [workspace.selected | {"label": SELECTED}] if workspace.selected else []
    results = marked + upload.examples + confident(upload.proposals, threshold)
    return draw(upload.path, results, [SELECTED, *(example["label"] for example in upload.examples)], legend=False)


def _results(workspace: Workspace, threshold: float) -> Iterator[tuple[Any, ...]]:
    """The gallery, the list of examples and the downloads. Gradio copies the files before the folder goes."""
    support = workspace.support
    if support is None:
        yield [], "", None
        return
    rows = workspace.rows(threshold)
    gallery = [
        (draw(upload.path, row["objects"], support.classes), f"{row['file_name']}: {len(row['objects'])} found")
        for upload, row in zip(workspace.uploads.values(), rows, strict=True)
    ]
    counts = ", ".join(f"{name} ({support.labels.count(name)})" for name in support.classes)
    with tempfile.TemporaryDirectory() as folder:
        yield gallery, counts, [str(file) for file in workspace.save(Path(folder), threshold)]


def build_page(detector: FewShotPipeline) -> gr.Blocks:
    """Each visitor has a `Workspace` of their own; the models are shared, and run for one visitor at a time."""

    def add_images(workspace: Workspace, paths: list[str], current: str | None) -> tuple[Any, None]:
        added = []
        for path in paths or []:
            try:
                added.append(workspace.add_image(detector, path))
            except ImageError as error:
                gr.Warning(html.escape(str(error).replace(path, Path(path).name)))
        if workspace.support:
            workspace.detect(detector)
        workspace.selected = None
        return gr.Dropdown(list(workspace.uploads), value=added[0] if added else current), None

    def choose(workspace: Workspace) -> None:
        workspace.selected = None

    def click(workspace: Workspace, name: str, threshold: float, event: gr.SelectData) -> Image.Image | None:
        scale = drawing_scale(workspace.uploads[name].size_wh)
        workspace.select(name, event.index[0] / scale, event.index[1] / scale, threshold)
        return _shown(workspace, name, threshold)

    def add_example(workspace: Workspace, name: str, label: str) -> None:
        if workspace.selected is None or not label.strip():
            gr.Warning("Click a box in the image and type its name first.")
            return
        workspace.add_example(name, label.strip())
        workspace.detect(detector)

    with gr.Blocks(title="pfrpn", analytics_enabled=False, delete_cache=(3600, A_DAY)) as page:
        state = gr.State(Workspace())
        gr.Markdown("## pfrpn\nDrop in images, click a box, and name it. Its kind is then found in all of them.")
        with gr.Row():
            with gr.Column():
                files = gr.File(label="Images", file_count="multiple", height=140, elem_id="images")
                with gr.Row():
                    name = gr.Dropdown([], label="Image", interactive=True)
                    lowest = gr.Slider(0, 1, CONFIDENT, step=0.01, label="Lowest proposal score")
                view = gr.Image(label="Proposals", interactive=False, format="jpeg", buttons=[], elem_id="proposals")
            with gr.Column():
                label = gr.Textbox(label="Name of the selected box")
                with gr.Row():
                    add, clear = gr.Button("Add example", variant="primary"), gr.Button("Clear examples")
                with gr.Row():
                    examples = gr.Textbox(label="Examples", interactive=False)
                    sure = gr.Slider(0, 1, detector.method.threshold, step=0.01, label="Lowest detection score")
                gallery = gr.Gallery(
                    label="Detections",
                    columns=2,
                    height=310,
                    format="jpeg",
                    object_fit="contain",
                    interactive=False,
                    buttons=["fullscreen"],
                    elem_id="detections",
                )
                downloads = gr.File(
                    label="Support set and COCO file", file_count="multiple", interactive=False, elem_id="downloads"
                )
        show: dict[str, Any] = {"fn": _shown, "inputs": [state, name, lowest], "outputs": view}
        report: dict[str, Any] = {"fn": _results, "inputs": [state, sure], "outputs": [gallery, examples, downloads]}
        files.upload(add_images, [state, files, name], [name, files], concurrency_id="models").then(**show).then(
            **report
        )
        name.input(choose, state).then(**show)
        lowest.change(**show)
        view.select(click, [state, name, lowest], view)
        gr.on([add.click, label.submit], add_example, [state, name, label], concurrency_id="models").then(**show).then(
            **report
        )
        clear.click(Workspace.clear_examples, state).then(**show).then(**report)
        sure.change(**report)
    return page


def launch(detector: FewShotPipeline, host: str = "127.0.0.1", port: int | None = 7860) -> gr.Blocks:
    """Start serving in the background. `block_thread()` on the result waits until Ctrl-C."""
    page = build_page(detector)
    # The default theme would fetch its fonts from Google.
    theme = gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"])
    page.launch(
        server_name=host,
        server_port=port,
        share=False,
        theme=theme,
        footer_links=[],
        ssr_mode=False,
        prevent_thread_lock=True,
        quiet=True,
    )
    return page
