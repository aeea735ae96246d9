"""A loopback HTTP server that mocks the agencies' services, including their failures."""

import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

HTML_PAGE = b"<!DOCTYPE html><html><body>Down for maintenance</body></html>"


@dataclass
class MockResponse:
    """A fixed response. With `truncate_at`, the connection closes after that many bytes of the body."""

    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    truncate_at: int | None = None


@dataclass
class RecordedRequest:
    path: str
    query: str
    headers: dict
    time: float


class MirrorServer(ThreadingHTTPServer):
    """Serves `files` and records every request in `requests`. Any other path returns 404.

    `files` maps HOST/PATH to bytes, to {offset: bytes} for a large file, to a MockResponse, or to a function
    of the request that returns one of those. `queued_responses` maps HOST/PATH to responses to send first.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.queued_responses = {}
        self.requests = []
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

    def find_requests(self, path_substring):
        return [request for request in self.requests if path_substring in request.path]

    def handle_error(self, request, client_address):
        """Print nothing: a client may disconnect rather than read a body that it does not need."""

    def build_response(self, request):
        if self.queued_responses.get(request.path):
            return self.queued_responses[request.path].pop(0)
        content = self.files.get(request.path, MockResponse(404, HTML_PAGE))
        if callable(content):
            content = content(request)
        if isinstance(content, MockResponse):
            return content
        headers = {"Last-Modified": "Sun, 17 May 2026 19:05:00 GMT"}
        range_match = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))
        if not range_match:
            return MockResponse(200, content, headers)
        first_byte = int(range_match[1])
        body = content.get(first_byte, b"") if isinstance(content, dict) else content[first_byte:]
        if range_match[2]:
            body = body[: int(range_match[2]) + 1 - first_byte]
        headers["Content-Range"] = f"bytes {first_byte}-{first_byte + len(body) - 1}/*"
        return MockResponse(206, body, headers) if body else MockResponse(416)


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url_parts = urlsplit(self.path)
        request = RecordedRequest(url_parts.path[1:], url_parts.query, dict(self.headers), time.monotonic())
        self.server.requests.append(request)
        response = self.server.build_response(request)
        self.send_response(response.status)
        for name, value in ({"Content-Length": str(len(response.body))} | response.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.body[: response.truncate_at])
        self.close_connection = response.truncate_at is not None

    do_POST = do_GET

    def log_message(self, *_):
        pass
