"""Just enough of a data set hub, on loopback, for `datasets.load_dataset`."""

import hashlib
import json
from urllib.parse import unquote

from tests.server import Handler, Server

COMMIT = "1" * 40


class Hub(Server):
    def __init__(self, repository, files):
        super().__init__()
        self.RequestHandlerClass = HubHandler
        self.url, self.repository, self.files = self.url.removesuffix("/v1"), repository, files


class HubHandler(Handler):
    def content(self):
        path, files = unquote(self.path.partition("?")[0]), self.server.files
        if "/resolve/" in path:
            return files.get(path.partition("/resolve/")[2].partition("/")[2])
        entries = [{"type": "file", "path": name, "size": len(data), "oid": COMMIT} for name, data in files.items()]
        folder = {"type": "directory", "path": "data", "oid": COMMIT}
        if "/tree/" in path:
            below = path.partition("/tree/")[2].partition("/")[2]
            listing = entries if below else [folder, *(entries if "recursive=true" in self.path.lower() else [])]
            return json.dumps(listing).encode() if below in ("", "data") else None
        if "/paths-info/" in path:
            asked = unquote(self.rfile.read(int(self.headers["Content-Length"])).decode())
            return json.dumps([entry for entry in entries if entry["path"] in asked]).encode()
        about = {"id": self.server.repository, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
        return json.dumps(about).encode() if path.startswith("/api/datasets/") else None

    def do_GET(self):
        self.server.calls.append((self.path, self.headers))
        content = self.content()
        self.send_response(404 if content is None else 200)
        self.send_header("X-Repo-Commit", COMMIT)
        if content is None:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("ETag", hashlib.sha256(content or b"").hexdigest())
        self.send_header("Content-Length", len(content or b""))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content or b"")

    do_HEAD = do_POST = do_GET
