"""As much of the Hugging Face Hub as its real clients need to push, load and stream, on loopback."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        path, repositories = unquote(urlparse(self.path).path), self.server.repositories
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization']}/{asked['name']}"
            repositories.setdefault(name, {})
            return self.reply({"url": f"{self.server.url}/{name}"})
        if path == "/api/validate-yaml":
            return self.reply({})
        match = re.fullmatch(r"(/api/\w+|/datasets)?/([^/]+/[^/]+)(?:/([\w-]+)/[^/]+/?(.*))?", path)
        if not match or match[2] not in repositories:
            return self.reply({}, 404, X_Error_Code="RepoNotFound")
        _, name, action, file = match.groups()
        files = repositories[name]
        commit = hashlib.sha1(b"".join(files.values())).hexdigest()
        entries = [{"type": "file", "path": key, "size": len(value), "oid": commit} for key, value in files.items()]
        if action == "preupload":
            return self.reply(
                {
                    "files": [
                        {"path": entry["path"], "uploadMode": "regular", "shouldIgnore": False}
                        for entry in json.loads(body)["files"]
                    ]
                }
            )
        if action == "commit":
            lines = [json.loads(line) for line in body.splitlines()]
            files.update(
                {
                    line["value"]["path"]: base64.b64decode(line["value"]["content"])
                    for line in lines
                    if line["key"] == "file"
                }
            )
            return self.reply({"commitUrl": f"{self.server.url}/{name}/commit/{commit}", "commitOid": commit})
        if action == "paths-info":
            return self.reply([entry for entry in entries if entry["path"] in unquote(body.decode())])
        if action in (None, "revision"):
            return self.reply(
                {"id": name, "sha": commit, "private": False, "siblings": [{"rfilename": key} for key in files]}
            )
        if action == "tree" and not file:
            return self.reply(entries)
        if file not in files:
            return self.reply({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        content = files[file]
        headers = {"X_Repo_Commit": commit, "ETag": f'"{hashlib.sha1(content).hexdigest()}"', "Accept_Ranges": "bytes"}
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            content = content[int(span[1]) : int(span[2] or len(content)) + 1]
            headers["Content_Range"] = f"bytes {span[1]}-{int(span[1]) + len(content) - 1}/{len(files[file])}"
        self.server.bytes_served += len(content) * (self.command == "GET")
        return self.reply(content, 206 if span else 200, **headers)

    do_HEAD = do_POST = do_GET


@contextmanager
def serving(repositories):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.repositories, server.bytes_served, server.url = repositories, 0, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
