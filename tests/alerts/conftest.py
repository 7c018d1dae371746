import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest


class Receiver:
    """A loopback HTTP server. It gives the statuses in `answers` first, and then `status`."""

    def __init__(self):
        self.calls, self.answers, self.status, self.before_answering = [], [], 200, lambda: None
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                status, headers = receiver.answers.pop(0) if receiver.answers else (receiver.status, {})
                call = SimpleNamespace(path=self.path, headers=self.headers, body=body, status=status)
                receiver.calls.append(call)
                receiver.before_answering()
                self.send_response(status)
                for name, value in (headers | {"content-length": "2"}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"ok")

            do_GET = do_POST = answer

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.handle_error = lambda *_: None  # a sender that was killed has hung up
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        self.channel = {"webhook": f"{self.url}/hook"}

    def taken(self, path="/hook"):
        return [json.loads(call.body) for call in self.calls if call.path == path and call.status < 300]

    def heard(self, path="/hook"):
        return [(notice["alert"], notice["state"]) for notice in self.taken(path)]

    def states(self, path="/hook"):
        return [state for _, state in self.heard(path)]


@pytest.fixture
def receiver():
    made = Receiver()
    with made.server:
        threading.Thread(target=made.server.serve_forever, args=[0.01], daemon=True).start()
        yield made
        made.server.shutdown()


@pytest.fixture
def judge(model_server):
    """Fails the responses that say BAD."""
    model_server.no_marker = "BAD"
    return model_server
