"""Starts at once, and misbehaves as --fault says. Notes each start in $FAKE_STATE/starts."""

import argparse
import json
import os
import signal
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from sglang import memory, solo
from sglang.ranks import Ranks

parser = argparse.ArgumentParser(allow_abbrev=False)
for flag in ("--port", "--tp-size", "--attn-dp-size", "--node-rank"):
    parser.add_argument(flag, type=int, default=0)
for flag in ("--fault", "--model-path", "--api-key", "--load-format", "--speculative-algorithm"):
    parser.add_argument(flag)
parser.add_argument("--disaggregation-mode")
parser.add_argument("--disaggregation-transfer-backend")
parser.add_argument("--host", default="127.0.0.1")
parser.add_argument("--once")
parser.add_argument("--weight-version")
for flag in ("--with-ranks", "--log-requests"):
    parser.add_argument(flag, action="store_true")
parser.add_argument("--mem-fraction-static", type=float, default=0.903)  # as on an H200
args = parser.parse_known_args()[0]
args.fault = args.fault or os.environ.get("FAKE_FAULT")
state = Path(os.environ["FAKE_STATE"])
frozen = threading.Event()
# With $FAKE_FREE_GIB before its weights, it uses memory as the real server did.
free_gib = float(os.environ.get("FAKE_FREE_GIB", 0))
usage = memory.usage_at(args.mem_fraction_static, free_gib) if free_gib else None
if solo.SETTINGS:
    free_gib, usage = solo.usage_at(args.mem_fraction_static, free_gib)

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
TRANSFER_FAILED = "Decode transfer failed for request rank=0 decode_req.req.rid='a' with exception"
ONCE = {
    "oom": OOM,
    "port": "OSError: [Errno 98] Address already in use",
    "team": "[team_internal.cpp:1421] cuda failed with an illegal memory access was encountered",
    "hub": "HfHubHTTPError: 503 Server Error",
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if ranks and self.path == "/server_info":
            ranks.step()
        self.reply(
            vars(args) | {"version": "1.0.1", "max_total_num_tokens": usage and usage.kv_tokens}
        )

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/flush_cache":
            print("Cache flushed successfully!")
            self.reply({})
            return
        if args.disaggregation_transfer_backend and "bootstrap_room" not in body:
            self.reply({"error": {"message": "a request without a bootstrap room"}}, 400)
            return
        if args.fault in ("no-transfer", "stuck-transfer") and body["bootstrap_host"] != "2.2.2.2":
            time.sleep(600 * (args.fault == "stuck-transfer"))
            print(f"[2026-01-01 00:00:02 TP0] {TRANSFER_FAILED}")
            self.reply({"error": {"message": TRANSFER_FAILED}}, 500)
            return
        if args.log_requests:
            print(f"[2026-01-01 00:00:02] Receive: obj=GenerateReqInput(text={body.get('text')!r})")
        if (prompt := body.get("text", [""])[0]).startswith("say "):
            print(prompt.removeprefix("say "))
        if prompt == "ponder":
            time.sleep(5)
        if prompt == "refuse":
            self.reply({"error": {"message": "temperature must be non-negative"}}, 400)
            return
        if ranks:
            ranks.step()
        if args.fault == "broken":
            raise BrokenPipeError("nobody is behind the front end")
        count = 0 if args.fault == "mute" else body["sampling_params"]["max_new_tokens"]
        one = {
            "text": " Paris",
            "output_ids": [7] * count,
            "meta_info": {"id": "0"},
        }
        if usage and isinstance(body.get("input_ids", [0])[0], list):
            memory.hold(usage.free_under_load_gib)
        if body.get("text") == ["oom"]:
            print(f"Scheduler hit an exception: Traceback (most recent call last):\n{OOM}")
        if body.get("text") in (["oom"], ["freeze"], ["babble"]):
            frozen.set()
        while body.get("text") == ["babble"]:
            print(f"queue report at {time.time()}")
            time.sleep(0.1)
        if body.get("text") == ["die"]:
            print("RuntimeError: told to die")
            os._exit(1)
        if body.get("stream"):
            self.stream(count)
            return
        self.reply([one] * len(body["text"]) if "text" in body else one)

    def stream(self, count):
        self.send_response(200)
        self.end_headers()
        for length in range(1, count + 1):
            event = {"meta_info": {"completion_tokens": length}}
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

    def reply(self, value, status=200):
        if frozen.is_set():
            time.sleep(600)
        allowed = not args.api_key or self.headers["Authorization"] == f"Bearer {args.api_key}"
        self.send_response(status if allowed else 401)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    def log_message(self, *ignored):
        pass


if args.fault == "late-peers" and args.node_rank:
    time.sleep(1)
gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "")
start = {"pid": os.getpid(), "port": args.port, "gpus": gpus, "argv": sys.argv[1:]}
start["env"] = {name: os.environ[name] for name in os.environ if not name.startswith("HF_")}
with (state / "starts").open("a") as starts:
    starts.write(json.dumps(start) + "\n")
print(f"server_args={sys.argv} token={os.environ.get('HF_TOKEN')}")
print(f"[2026-01-01 00:00:00 TP0] Load weight begin. avail mem={free_gib or 100} GB")
ranks = Ranks(args.tp_size) if args.with_ranks else None
if usage:
    memory.start_up(usage)
if args.once and not (marker := state / f"once-{args.once}").exists():
    marker.touch()
    sys.exit(ONCE[args.once])
if args.fault == "leak":
    (state / "used_gib").write_text("40")
if args.fault == "crash":
    sys.exit("ValueError: no such kernel")
if args.fault == "gives-up":
    time.sleep(2)
    ranks.kill()
    raise RuntimeError(os.environ["FAKE_ERROR"])
if args.fault == "stubborn":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if args.fault == "slow-exit":
    signal.signal(signal.SIGTERM, lambda *_: (time.sleep(6), sys.exit("exited in good order")))
for shard in range({"long-load": 14, "endless-load": 9999}.get(args.fault, 0)):
    print(f"Loading safetensors checkpoint shards: {shard}")
    time.sleep(0.25)
if args.fault == "crash-and-stay":
    time.sleep(1.5)
    print(f"Scheduler hit an exception: Traceback (most recent call last):\n{OOM}")
if args.fault in ("slow", "crash-and-stay"):
    time.sleep(600)
server = ThreadingHTTPServer(("127.0.0.1", args.port), Handler)
print('[2026-01-01 00:00:01] INFO:     127.0.0.1:1 - "POST /freeze_gc HTTP/1.1" 200 OK')
if args.fault != "quiet":
    print("[2026-01-01 00:00:01] The server is fired up and ready to roll!")
server.serve_forever()
