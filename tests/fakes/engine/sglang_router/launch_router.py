"""Asks the first server of both roles, and answers with the decode server's reply."""

import argparse
import json
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int)
for flag in ("--prefill", "--decode"):
    parser.add_argument(flag, action="append", nargs="+")
args = parser.parse_known_args()[0]


def ask(url, body=None):
    try:
        with urllib.request.urlopen(url, body and json.dumps(body).encode()) as reply:
            return reply.status, json.load(reply)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/get_server_info":
            roles = {"prefill": args.prefill, "decode": args.decode}
            self.reply(200, {k: [ask(f"{s[0]}/server_info")[1] for s in roles[k]] for k in roles})
        else:
            self.reply(200 if self.path == "/health" else 404, {})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body |= {"bootstrap_host": "127.0.0.1", "bootstrap_room": 1}
        ask(args.prefill[0][0] + self.path, body | {"text": ["a prompt"]})
        self.reply(*ask(args.decode[0][0] + self.path, body))

    def reply(self, status, value):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    def log_message(self, *ignored):
        pass


ThreadingHTTPServer(("127.0.0.1", args.port), Handler).serve_forever()
