"""A loopback OTLP/HTTP collector that fails on demand."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from monitor.traces.spans.otlp import decode_spans


class Collector:
    def __init__(self):
        self.spans, self.calls = [], []
        self.reply = lambda body: (200, b"")
        self.retry_after = ""
        self.answering = threading.Event()
        self.answering.set()
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                collector.calls.append((self.path, {name.lower(): value for name, value in self.headers.items()}))
                collector.answering.wait()
                status, answer = collector.reply(body)
                if status == 200:
                    collector.spans += decode_spans(body)
                with suppress(OSError):
                    self.send_response(status)
                    self.send_header("content-type", "application/x-protobuf")
                    self.send_header("content-length", str(len(answer)))
                    self.send_header("location", "/elsewhere")
                    self.send_header("retry-after", collector.retry_after)
                    self.end_headers()
                    self.wfile.write(answer)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()
