"""Servers on loopback: HTTP with delays and faults, and rclone's S3."""

import contextlib
import http.server
import os
import re
import shutil
import socket
import subprocess
import threading
import time
from pathlib import Path
from urllib.parse import unquote, urlsplit

RCLONE = shutil.which("rclone") or shutil.which("rclone", path=Path(__file__).parents[2] / ".venv-programs" / "bin")
KEY, SECRET = "dummy-key", "dummy-secret"


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def do_GET(self):
        server, name = self.server, unquote(urlsplit(self.path).path)[1:]
        server.requests.append((self.command, name))
        server.query = urlsplit(self.path).query
        if server.gate and self.command == "GET":
            server.gate.wait(30)
        time.sleep(server.delay)
        fault, path = server.faults[name].pop(0) if server.faults.get(name) else None, server.folder / name
        if fault in ("reset", "stall"):
            time.sleep(fault == "stall")
            self.close_connection = True
            return
        if isinstance(fault, int) or not os.path.isfile(path):
            self.send_response(fault or 404)
            self.send_header("Content-Length", "0")
            return self.end_headers()
        whole, ranged = path.read_bytes(), server.ranges and re.match(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        body = whole[int(ranged[1]) : int(ranged[2]) + 1] if ranged else whole
        self.send_response(206 if ranged else 200)
        self.send_header("Content-Length", str(len(body)))
        if ranged:
            self.send_header("Content-Range", f"bytes {ranged[1]}-{int(ranged[1]) + len(body) - 1}/{len(whole)}")
        self.send_header("ETag", f'"{path.stat().st_mtime_ns}"')
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if fault == "short" else body)
        self.close_connection = fault == "short"

    do_HEAD = do_GET


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size, block_on_close = 256, False

    def handle_error(self, *_):
        pass

    def gets(self):
        """The files fetched since the last call."""
        names = [name for method, name in self.requests if method == "GET"]
        self.requests.clear()
        return names


@contextlib.contextmanager
def http_server(folder, delay=0.0):
    """``faults[name]`` lists what the next requests get: a status, "reset", "stall" or "short"."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.folder, server.delay, server.faults, server.requests = folder, delay, {}, []
        server.url, server.ranges, server.gate = f"http://127.0.0.1:{server.server_port}", True, None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def scripted_server(reply):
    """``reply(request)`` gives the status, the headers and the body. A header that is None is left out."""

    class Handler(_Handler):
        def do_GET(self):
            self.server.requests.append((self.command, self.path))
            status, headers, body = reply(self)
            self.send_response_only(status)
            for name, value in (headers := {"Content-Length": len(body), **headers}).items():
                if value is not None:
                    self.send_header(name, str(value))
            self.close_connection = headers["Content-Length"] is None
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_HEAD = do_GET

    with http_server(None) as server:
        server.RequestHandlerClass = Handler
        yield server


@contextlib.contextmanager
def s3_server(folder):
    """Each folder in ``folder`` is a bucket. Gives the storage options."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [RCLONE, "serve", "s3", str(folder), f"--addr=127.0.0.1:{port}", f"--auth-key={KEY},{SECRET}"]
    with subprocess.Popen([*command, "--dir-cache-time=0s", "--config=", "--log-level=ERROR"]) as server:
        try:
            while True:
                assert server.poll() is None, "rclone did not start"
                with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            place = {"endpoint_url": f"http://127.0.0.1:{port}", "client_kwargs": {"region_name": "us-east-1"}}
            yield {"key": KEY, "secret": SECRET, **place}
        finally:
            server.kill()
