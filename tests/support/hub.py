"""A Hugging Face hub on loopback, and a `rayjobs` that expects its files in place of DWPose's."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

_LAUNCHER = """
import json, sys
from rayjobs.cli.main import main
from rayjobs.models.catalogue import CATALOGUE
CATALOGUE["dwpose"].hashes.update(json.loads(sys.argv[1]))
main(sys.argv[2:])
"""


class Hub(ThreadingHTTPServer):
    """Like the real one, it redirects each file to a store."""

    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = dict(files)
        self.hashes = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
        self.downloads = Counter()
        self.status = None  # an error to answer with
        self.drops = 0  # how many of the next answers break off half way
        self.knows_ranges = True
        self.may_answer, self.may_finish = threading.Event(), threading.Event()
        self.may_answer.set()
        self.may_finish.set()
        self._started = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def start_rayjobs(self, *arguments, env, **options):
        command = [sys.executable, "-c", _LAUNCHER, json.dumps(self.hashes), *map(str, arguments)]
        own = {"HF_ENDPOINT": self.url, "HF_HUB_OFFLINE": "0", "HF_TOKEN": "test", "no_proxy": "127.0.0.1"}
        variables = {name: str(value) for name, value in (os.environ | own | env).items()}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self._started.append(subprocess.Popen(command, env=variables, text=True, **pipes | options))
        return self._started[-1]

    def close(self):
        self.may_answer.set()
        self.may_finish.set()
        for process in self._started:
            process.kill()
            process.wait()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Tests kill their clients."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, Path(self.path)
        hub.may_answer.wait()
        if hub.status:
            self._answer(hub.status)
        elif path.parent == Path("/yzd-v/DWPose/resolve/main"):
            self._answer(302, Location=f"/store/{path.name}")
        elif path.parent == Path("/store") and path.name in hub.files:
            self._send_file(hub, path.name)
        else:
            self._answer(404)

    do_HEAD = do_GET

    def _send_file(self, hub, name):
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.knows_ranges else 0
        data = hub.files[name][start:]
        self._answer(206 if start else 200, len(data))
        if self.command == "GET":
            self.wfile.write(data[: len(data) // 2])
            hub.downloads[name] += 1
            hub.may_finish.wait()
            if hub.drops:
                hub.drops -= 1
            else:
                self.wfile.write(data[len(data) // 2 :])

    def _answer(self, status, length=0, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": length, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass
