"""The page's calls, each of which is one call of a `Session` or its `Project`."""

import asyncio
import io
import secrets
import tempfile
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Depends, Header, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, JSONResponse

from ..common.errors import DataError
from ..images.reading import load_image
from ..labelling.project.labels import Box, Corners
from .session import Session

LONGEST_SHOWN = 8192
LARGEST_UPLOAD = 700_000_000
WAIT_SECONDS, GLANCE_SECONDS = 20, 0.02

routes = APIRouter(prefix="/api")


async def _session(request: Request) -> Session:
    return request.state.session


Own = Annotated[Session, Depends(_session)]
# Another site's page cannot send a header of our own without leave, so it can change nothing.
Author = Annotated[str, Header(alias="X-Tab", max_length=64)]
Text = Annotated[str, Body(embed=True, max_length=1000)]
Switch = Annotated[bool, Body(embed=True)]


@routes.get("/state")
async def state(
    request: Request, session: Own, tab: Author, image: str = "", proposals: bool = False, after: str = ""
) -> Response:
    """Answers once there is something newer than the version `after`."""
    name = await run_in_threadpool(session.look, tab, image, proposals)
    for _ in range(int(WAIT_SECONDS / GLANCE_SECONDS)):
        if session.version != after or request.app.state.is_closing():
            break
        await asyncio.sleep(GLANCE_SECONDS)
    return JSONResponse(await run_in_threadpool(session.state, name))


@routes.get("/image")
def image(session: Own, name: str) -> Response:
    """Upright and in eight bits, as the models see it."""
    rgb, file = load_image(session.project.path(name), LONGEST_SHOWN // 2).rgb, io.BytesIO()
    rgb.thumbnail((LONGEST_SHOWN, LONGEST_SHOWN))
    rgb.save(file, "JPEG", quality=93, subsampling=0)
    return Response(file.getvalue(), media_type="image/jpeg")


@routes.post("/upload")
async def upload(request: Request, session: Own, tab: Author, name: str) -> Any:
    with tempfile.TemporaryFile() as file:
        async for chunk in request.stream():
            if max(file.write(chunk) and file.tell(), int(request.headers.get("Content-Length", 0))) > LARGEST_UPLOAD:
                raise DataError(f"{name}: larger than the limit of {LARGEST_UPLOAD // 10**6} MB")
        file.seek(0)
        return {"name": await run_in_threadpool(session.project.add_image, name, file)}


@routes.post("/edit")
def edit(
    session: Own, tab: Author, name: Text, revision: Text, boxes: list[Box], rejected: list[Corners], complete: Switch
) -> Any:
    saved = session.project.edit(tab, name, revision, boxes, rejected, complete)
    return {"revision": saved.revision, "ids": [box.id for box in saved.boxes]}


@routes.post("/class")
def name_class(session: Own, tab: Author, name: Text, old: Text = "") -> Any:
    project = session.project
    return {"id": project.rename_class(tab, old, name) if old else project.add_class(tab, name)}


@routes.post("/remove")
def remove(session: Own, tab: Author, name: Text) -> None:
    session.project.remove(tab, name)


@routes.post("/undo")
def undo(session: Own, tab: Author) -> Any:
    return {"name": session.project.undo(tab)}


@routes.post("/threshold")
def threshold(session: Own, tab: Author, value: Annotated[float, Body(embed=True, gt=0, le=1)]) -> None:
    session.suggestions.chosen_threshold = value


@routes.post("/stop")
def stop(session: Own, tab: Author, stop: Switch) -> None:
    session.stop(stop)


@routes.post("/adapt")
def adapt(session: Own, tab: Author) -> None:
    session.ask(session.adapt)


@routes.post("/forget")
def forget(session: Own, tab: Author) -> None:
    session.project.use_detector({})
    session.suggestions.chosen_threshold = None


@routes.post("/export")
def export(
    session: Own,
    tab: Author,
    kind: Annotated[Literal["coco", "yolo", "counts", "support", "detector"], Body()],
    everything: Switch,
) -> Any:
    session.ask(partial(session.export, key := secrets.token_hex(8), kind, everything))
    return {"key": key}


@routes.get("/download")
def download(session: Own, key: str) -> Response:
    if key not in session.downloads:
        raise DataError("that download is gone; ask for it again")
    return FileResponse(session.downloads[key], filename=session.downloads[key].name)
