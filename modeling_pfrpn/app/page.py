"""`pfrpn app`: the server, and whose project a request is for."""

import ipaddress
import secrets
import socket
import tempfile
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from pathlib import Path

from ..common.written import only_run
from ..fewshot.pipeline import FewShotPipeline
from ..labelling.project.project import OWN_FOLDER, Conflict, Project
from .session import Session
from .worker import Worker

try:
    import uvicorn
    from fastapi import FastAPI, Request, Response
    from fastapi.responses import FileResponse, JSONResponse
    from fastapi.staticfiles import StaticFiles
except ImportError as error:
    raise ImportError("the page needs FastAPI and Uvicorn: install pfrpn with its 'app' extra") from error

from .routes import routes

STATIC = Path(__file__).parent / "static"
PASSES_KEPT = 96
A_DAY = 24 * 3600
HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store", "Referrer-Policy": "no-referrer"}
POLICY = "default-src 'self'; img-src 'self' data:"


class Visitors:
    """With no folder, each browser has a project of its own, which goes a day after its last visit."""

    def __init__(self, open_session: Callable[[Project], Session]) -> None:
        self._open = open_session
        self.sessions: dict[str, Session] = {}
        self._held: dict[str, tuple[float, tempfile.TemporaryDirectory[str]]] = {}

    def enter(self, key: str | None) -> str:
        """The visitor's key: a new one, unless theirs is known."""
        self.forget(A_DAY)
        if key is None or key not in self._held:
            key, folder = secrets.token_urlsafe(24), tempfile.TemporaryDirectory(prefix="pfrpn-")
            self.sessions[key], self._held[key] = self._open(Project(Path(folder.name))), (0, folder)
        self._held[key] = time.monotonic(), self._held[key][1]
        return key

    def forget(self, idle_seconds: float) -> None:
        for key in [key for key, (seen, _) in self._held.items() if time.monotonic() - seen >= idle_seconds]:
            self.sessions.pop(key).close()
            self._held.pop(key)[1].cleanup()


class Page:
    """A running server. `block_thread()` waits until Ctrl-C, and `close()` stops it."""

    def __init__(self, detector: FewShotPipeline, host: str, port: int | None, project: Project | None) -> None:
        with ExitStack() as held:
            if project:
                held.enter_context(only_run(project.root / OWN_FOLDER / "page.lock", project.file))
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = held.enter_context(socket.create_server((host, port or 0), family=family))
            address, self._port = listener.getsockname()[:2]
            self._is_local = ipaddress.ip_address(address).is_loopback
            self.local_url = f"http://{f'[{host}]' if ':' in host else host}:{self._port}/"
            self._own_names = {"localhost", "127.0.0.1", "::1", host}

            detector.keep_features(PASSES_KEPT)
            worker = Worker()
            self._visitors = Visitors(lambda one: Session(one, detector, worker))
            self._session = Session(project, detector, worker) if project else None
            worker.start(lambda: [session.next_task() for session in self._sessions])
            worker.watch(detector.model)
            worker.watch(detector.networks.encoder.model)
            if self._session:
                held.callback(self._session.close)
            held.callback(self._visitors.forget, 0)
            held.callback(worker.close)

            self._server = uvicorn.Server(uvicorn.Config(self._app(), log_level="warning", ws="none"))
            self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
            self._thread.start()
            self._held = held.pop_all()

    @property
    def _sessions(self) -> list[Session]:
        return [self._session] if self._session else list(self._visitors.sessions.values())

    def _app(self) -> FastAPI:
        app = FastAPI(openapi_url=None)
        app.state.is_closing = lambda: self._server.should_exit
        app.include_router(routes)
        app.mount("/static", StaticFiles(directory=STATIC))
        app.get("/")(lambda: FileResponse(STATIC / "index.html"))
        app.middleware("http")(self._serve)
        return app

    async def _serve(self, request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        # A site whose name is made to lead to this machine would otherwise count as the page itself.
        if self._is_local and request.url.hostname not in self._own_names:
            return JSONResponse({"detail": f"open the page at {self.local_url}"}, 421)
        cookie, key = f"pfrpn-{self._port}", ""
        if self._session is None and request.url.path.startswith("/api/"):
            key = self._visitors.enter(request.cookies.get(cookie))
        session = request.state.session = self._session or self._visitors.sessions.get(key)
        if session and request.method == "POST":
            session.problem = ""
        try:
            response = await answer(request)
        except (ValueError, OSError) as error:
            detail = session.in_words(error) if session else "not found"
            response = JSONResponse({"detail": detail}, 409 if isinstance(error, Conflict) else 400)
        if session and request.method == "POST":
            session.changed()
        if key:
            # A Space shows the page in a frame of another site, where only such a cookie is kept.
            framed = "https" in (request.url.scheme, request.headers.get("X-Forwarded-Proto"))
            reach = "SameSite=None; Secure; Partitioned" if framed else "SameSite=Lax"
            response.headers.append("Set-Cookie", f"{cookie}={key}; Max-Age={A_DAY}; Path=/; HttpOnly; {reach}")
        response.headers.update(
            HEADERS | {"Content-Security-Policy": POLICY + "; frame-ancestors 'self'" * self._is_local}
        )
        return response

    def block_thread(self) -> None:
        try:
            while self._thread.is_alive():
                self._thread.join(0.5)
        finally:
            self.close()

    def close(self) -> None:
        self._server.should_exit = True
        self._thread.join()
        self._held.close()


def launch(
    detector: FewShotPipeline,
    host: str = "127.0.0.1",
    port: int | None = 7860,
    folder: str | Path | None = None,
    labels: str | Path | None = None,
) -> Page:
    """Start serving in the background; with no port, on a free one. `labels` names annotations to start from."""
    project = None if folder is None else Project(Path(folder), None if labels is None else Path(labels))
    return Page(detector, host, port, project)
