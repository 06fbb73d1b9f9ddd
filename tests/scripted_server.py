"""An HTTP server in the test's own process, which answers as SGLang would if told what to say."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.core.model import TINY_MOE, Model
from harness.core.registration import Launch, Registration
from harness.core.runner import load_runners
from harness.core.variant import Variant
from harness.engines.client import Client
from harness.runtime.host.leases import Leases
from harness.runtime.options import RunOptions
from harness.serving.evidence import Evidence
from harness.serving.live_server import LiveServer
from harness.serving.resolved_launch import resolve
from harness.serving.server import Server


class ScriptedServer(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.answer = lambda prompt: "42"  # a text, or a status and a body
        self.logprob, self.step_s = -1.0, 0.002
        self.files, self.event = {}, None  # which replaces those of a stream
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def bodies(self, path):
        return [body for asked, body in self.requests if asked == path]

    def as_fixture(self, root, mode="real", args=()):
        """What a test gets as `server`."""
        registration = Registration(Model(TINY_MOE, args=args), [Variant()], ["cpu"], "suite")
        launch = Launch("test_a.py", registration, Variant())
        options = RunOptions(
            root, root / "out", load_runners(root)["cpu"], [], Leases(root, 1), signatures=[]
        )
        evidence = Evidence(launch, options)
        evidence.attempt.mode = mode
        return Server(LiveServer(Client(self.url), resolve(launch, options), evidence, str(root)))

    def handle_error(self, request, address):
        pass  # a client that has hung up


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.requests.append((self.path, None))
        info = {"tp_size": 1, "model_path": "tiny-moe", "device": "cpu"}
        self.send(200, self.server.files.get(self.path, info))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, body))
        if self.path.startswith("/v1/"):
            reply = self.server.answer(body.get("prompt") or body["messages"][0]["content"])
            choice = {"text": reply, "message": {"content": reply}}
            self.send(*(reply if isinstance(reply, tuple) else (200, {"choices": [choice]})))
        elif body.get("stream"):
            self.stream(len(body["input_ids"]), body["sampling_params"]["max_new_tokens"])
        else:
            entry = [self.server.logprob, 7, None]
            meta = {
                "input_token_logprobs": [[None, 1, None], entry],
                "output_token_logprobs": [entry],
            }
            one = {"output_ids": [7], "meta_info": meta | {"output_top_logprobs": [[entry]]}}
            self.send(200, [one] * len(body["text"]) if "text" in body else one)

    def stream(self, batch_size, tokens):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for length in range(1, tokens + 1):
            time.sleep(self.server.step_s)
            for index in range(batch_size):
                event = {"index": index, "meta_info": {"completion_tokens": length}}
                chunk = f"data: {json.dumps(self.server.event or event)}\n\n".encode()
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def send(self, status, value):
        data = value if isinstance(value, bytes) else json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *ignored):
        pass
