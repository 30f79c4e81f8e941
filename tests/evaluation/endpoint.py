"""A mock OpenAI-compatible endpoint on loopback, whose replies a function chooses."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import in_folder


def says(text=None, calls=(), reason="stop"):
    """`calls` are pairs of a name and its arguments."""
    listed = [
        {"id": f"c{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for n, (name, arguments) in enumerate(calls)
    ]
    message = {"role": "assistant", "content": text, **({"tool_calls": listed} if listed else {})}
    usage = {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 30}}
    return 200, {"model": "m-1", "choices": [{"message": message, "finish_reason": reason}], "usage": usage}


def fails(status, message, **more):
    return status, {"error": {"message": message, **more}}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request | {"key": self.headers["Authorization"], "path": self.path})
        status, body = self.server.answer(request)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(json.dumps(body).encode())


@contextlib.contextmanager
def endpoint(answer):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.answer, server.requests, server.url = answer, [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def chat(folder, benchmark, answer, *words):
    """Return the run, and the requests that it made."""
    with endpoint(answer) as server:
        flags = ["--solver", "chat", "--live", "--model", "m", "--base-url", server.url]
        return in_folder(folder, "benchmark", "run", benchmark, *flags, *words), server.requests
