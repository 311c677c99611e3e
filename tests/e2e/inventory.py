"""An API with twelve items, on the node's address, that remembers every request."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from harness import NODE, SYSTEM, kubectl, resource, secret, unique

ITEMS = [{"id": f"i-{number}", "onHand": number * 7 % 23} for number in range(1, 13)]
RAW = {
    "/items/long-id": ("application/json", b'\xef\xbb\xbf{"id": 1234567890123456789, "size": 0.30000000000000004}'),
    "/items/version": ("text/plain", b"1.10"),
    "/items/binary": ("image/png", b"\xff\x00"),
}


@dataclass
class Request:
    method: str
    path: str
    authorization: str
    body: bytes


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(Request(self.command, self.path, self.headers["Authorization"], body))
        path, status = self.path.split("?")[0], 200
        if path == "/items/gate":
            self.server.gate.wait(300)
        if path == "/items":
            found = {"items": ITEMS}
        elif path == "/orders":
            found, status = {"received": json.loads(body)}, 201
        elif path == "/items/echo":
            found = dict(self.headers)
        elif path == "/items/missing":
            found, status = {"error": "no such item"}, 404
        else:
            found = next((item for item in ITEMS if path == f"/items/{item['id']}"), {})
        content_type, data = RAW.get(path, ("application/json", json.dumps(found).encode()))
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Link", "</items?page=2>; rel=next")
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


class Inventory(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self):
        super().__init__((NODE, 0), Handler)
        self.name, self.token, self.seen = unique("inventory"), unique("token"), []
        # A call to /items/gate is answered once this is set, so that a test can hold a run in the middle.
        self.gate = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def handle_error(self, *_):
        pass

    def remove(self):
        self.gate.set()
        self.shutdown()
        self.server_close()
        kubectl("-n", SYSTEM, "delete", "grantprofile,secret", self.name, "--ignore-not-found", "--wait=false")

    def paths(self):
        return [request.path for request in self.seen]

    def resources(self, tenant, **overrides):
        """A Secret and a GrantProfile, both named `self.name`."""
        spec = {
            "baseUrl": f"http://{NODE}:{self.server_address[1]}",
            "allowPlainHttp": True,
            "allowedNamespaces": [tenant.name],
            "credential": {"bearer": {"secretRef": {"name": self.name, "key": "token"}}},
            "allow": [{"route": "GET /items", "query": ["page"]}, {"route": "GET /items/*"}, {"route": "POST /orders"}],
            "showHeaders": ["Link"],
            "advice": "caller",
            "batchOf": {"GET /items": ["GET /items/*"]},
        }
        return secret(self.name, self.token), resource("GrantProfile", spec | overrides, self.name)
