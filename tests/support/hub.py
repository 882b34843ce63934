"""A stand-in for the Hugging Face hub, on loopback. It can throttle, fail, move branches and serve Xet."""

import hashlib
import json
import re
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

from support import xet

_WEIGHTS = (".safetensors", ".bin")


class Hub:
    def __init__(self):
        self.branches = {}  # repo -> branch -> commit
        self.commits = {}  # commit -> name -> bytes
        self.requests = []  # method and path
        self.faults = []  # [pattern of "METHOD path", a status, "cut" or "hang", times left, headers]
        self.gated = set()
        self.mirror = False  # gives no sizes, hashes or refs
        self.masks_hashes = False  # as for a gated repo
        self.xet = False  # offers weights by that route
        self.seconds_per_download = 0  # of a weight file
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def publish(self, repo, branch, files):
        commit = hashlib.sha1(f"{repo} {branch} {len(self.commits)}".encode()).hexdigest()
        self.commits[commit] = files
        self.branches.setdefault(repo, {})[branch] = commit
        return commit

    def fail(self, pattern, how, times=1, headers=None):
        self.faults.append([pattern, how, times, headers or {"Retry-After": "0"}])

    def api_calls(self):
        return [path for _, path in self.requests if path.startswith("/api/")]

    def downloads(self, suffix=_WEIGHTS):
        return [path for method, path in self.requests if method == "GET" and path.endswith(suffix)]

    def environment(self, home):
        """For a process that is to know only this hub, and keep its files under `home`."""
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(Path(home, "hub")),
            "STEPGRID_SCRATCH": str(Path(home, "scratch")),
            "HF_HUB_DISABLE_XET": "0",
            "HF_XET_CACHE": str(Path(home, "xet")),
            "HF_XET_TELEMETRY_ENABLED": "0",
            "HF_XET_CLIENT_RETRY_MAX_ATTEMPTS": "1",
            "HF_XET_CLIENT_RETRY_BASE_DELAY": "1ms",
        }


def bytes_under(folder):
    total = 0
    with suppress(FileNotFoundError):  # files come and go while a sweep runs
        for path in Path(folder).rglob("*"):
            with suppress(FileNotFoundError):
                total += 0 if path.is_dir() or path.is_symlink() else path.stat().st_size
    return total


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub, path = self.server.hub, unquote(urlsplit(self.path).path)
        hub.requests.append((self.command, path))
        self.cut = False
        for fault in hub.faults:
            if fault[2] and re.search(fault[0], f"{self.command} {path}"):
                fault[2] -= 1
                if fault[1] == "hang":
                    return self.rfile.read()
                if fault[1] != "cut":
                    return self.send(fault[1], headers=fault[3])
                self.cut = True
        if answer := xet.answer(hub, path, self.headers.get("Range")):
            return self.send(*answer, hub.seconds_per_download if path.startswith("/xorbs/") else 0)
        route = re.fullmatch(r"/api/models/(.+?)/(refs|revision)/?(.*)", path) or re.fullmatch(
            r"/(.+?)/(resolve)/(.*)", path
        )
        repo, action, rest = route.groups() if route else (None, None, None)
        if repo in hub.gated:
            return self.send(401, headers={"X-Error-Code": "GatedRepo"})
        if repo not in hub.branches:
            return self.send(404, headers={"X-Error-Code": "RepoNotFound"})
        if action == "refs":
            return self.refs(hub, repo)
        revision, _, name = rest.partition("/")
        commit = hub.branches[repo].get(revision, revision)
        if commit not in hub.commits:
            return self.send(404, headers={"X-Error-Code": "RevisionNotFound"})
        return self.file(hub, commit, name) if name else self.info(hub, repo, commit)

    def refs(self, hub, repo):
        if hub.mirror:
            return self.send(403)
        branches = [
            {"name": name, "ref": f"refs/heads/{name}", "targetCommit": commit}
            for name, commit in hub.branches[repo].items()
        ]
        return self.send(200, json.dumps({"branches": branches, "tags": [], "converts": []}).encode())

    def info(self, hub, repo, commit):
        siblings = []
        for name, data in hub.commits[commit].items():
            details = {"size": len(data), "blobId": hashlib.sha1(data).hexdigest()}
            if name.endswith(_WEIGHTS):
                sha256 = "*" * 64 if hub.masks_hashes else hashlib.sha256(data).hexdigest()
                details["lfs"] = {"size": len(data), "sha256": sha256, "pointerSize": 130}
            siblings.append({"rfilename": name, **({} if hub.mirror else details)})
        self.send(200, json.dumps({"id": repo, "sha": commit, "siblings": siblings}).encode())

    def file(self, hub, commit, name):
        if (data := hub.commits[commit].get(name)) is None:
            return self.send(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(data).hexdigest()}"'}
        if hub.xet and name.endswith(_WEIGHTS):
            headers |= xet.headers_of(hub, commit, data)
        slow = self.command == "GET" and name.endswith(_WEIGHTS)
        return self.send(200, data, headers, hub.seconds_per_download if slow else 0)

    def send(self, status, body=b"", headers=(), seconds=0):
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **dict(headers)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body[: len(body) // 2])
                time.sleep(seconds)
                if not self.cut:
                    self.wfile.write(body[len(body) // 2 :])
