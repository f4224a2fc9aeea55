"""A local HTTP server that records requests and returns configurable responses."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    path: str
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Service:
    """`queued_responses` are returned first: tuples of a status, a body and optional headers.

    Requests block while the event `may_respond` is clear.
    """

    def __init__(self):
        self.requests, self.accepted, self.queued_responses = [], [], []
        self.may_respond = threading.Event()
        self.may_respond.set()
        service = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, content, *headers = service.handle_request(
                    Request(self.path, self.headers, body)
                )
                data = (content if isinstance(content, str) else json.dumps(content)).encode()
                self.send_response(status)
                for name, value in {"Content-Length": len(data), **dict(*headers)}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(data)

            do_GET = do_POST

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def handle_request(self, request):
        self.requests.append(request)
        self.may_respond.wait()
        response = (
            self.queued_responses.pop(0) if self.queued_responses else self.build_response(request)
        )
        if response[0] < 300:
            self.accepted.append(request)
        return response

    def build_response(self, request):
        return 200, "ok"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception_info):
        self.may_respond.set()
        self._server.shutdown()
        self._server.server_close()
