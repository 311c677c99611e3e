"""Calls to an API through Loadline's broker. They block, and can be made from any thread or process."""

from __future__ import annotations

import builtins
import contextlib
import json
import os
import socket
from typing import Any, NamedTuple

from loadline_frames import Channel

_MAX_HEAD = 64 << 10
_MAX_BODY = 8 << 20
_SHOWN = 200
_NO_BODY: Any = object()

_idle: list[Channel] = []
os.register_at_fork(after_in_child=_idle.clear)


class Response(NamedTuple):
    status: int
    headers: dict[str, str]
    body: Any
    text: str
    bytes: builtins.bytes


class HostError(Exception):
    """Any status but 2xx, from the API or from the broker."""

    def __init__(self, message: str, status: int, headers: dict[str, str], body: Any) -> None:
        super().__init__(message, status, headers, body)
        self.status, self.headers, self.body = status, headers, body

    def __str__(self) -> str:
        return str(self.args[0])


def _encode(body: Any, headers: list[tuple[str, str]]) -> bytes:
    """A body goes as JSON, unless it is text or bytes with a content type of its own."""
    if body is _NO_BODY:
        return b""
    if not any(name.lower() == "content-type" for name, _ in headers):
        headers.append(("content-type", "application/json"))
    elif isinstance(body, (str, bytes)):
        return body.encode() if isinstance(body, str) else body
    return json.dumps(body, separators=(",", ":"), ensure_ascii=False, allow_nan=False).encode()


def _channel() -> Channel:
    try:
        return _idle.pop()
    except IndexError:
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(os.environ["LOADLINE_HOST_SOCKET"])
        return Channel(connection)


def _exchange(method: str, path: str, body: Any, headers: dict[str, str] | None) -> Response:
    if not isinstance(path, str):
        raise TypeError('the path must be a string, such as "/items"')
    pairs = [(str(name), str(value)) for name, value in (headers or {}).items()]
    data = _encode(body, pairs)
    head: object = {"call": {"id": 0, "method": method, "target": path, "headers": pairs}}
    if len(data) > _MAX_BODY or len(json.dumps(head)) > _MAX_HEAD:
        head, data = {"denied": {"id": 0, "denial": "tooLarge"}}, b""
    channel = _channel()
    channel.send(head, data)
    reply, answer = channel.receive()
    _idle.append(channel)

    shown = dict(reply["reply"]["headers"])
    parsed = text = answer.decode("utf-8-sig", errors="replace")
    # Text such as "1.10" stays text, unless the API says that it is JSON.
    if "json" in shown.get("content-type", "json").lower() or text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError):
            parsed = json.loads(text)
    return Response(reply["reply"]["status"], shown, parsed, text, answer)


def _expect_success(method: str, path: str, body: Any, headers: dict[str, str] | None) -> Any:
    status, shown, parsed, text, _ = _exchange(method, path, body, headers)
    if not 200 <= status < 300:
        raise HostError(f"{method} {path[:_SHOWN]}: {status} {text[:_SHOWN]}".strip(), status, shown, parsed)
    return parsed


def request(method: str, path: str, body: Any = _NO_BODY, headers: dict[str, str] | None = None) -> Response:
    return _exchange(method, path, body, headers)


def get(path: str, headers: dict[str, str] | None = None) -> Any:
    return _expect_success("GET", path, _NO_BODY, headers)


def delete(path: str, headers: dict[str, str] | None = None) -> Any:
    return _expect_success("DELETE", path, _NO_BODY, headers)


def post(path: str, body: Any = _NO_BODY, headers: dict[str, str] | None = None) -> Any:
    return _expect_success("POST", path, body, headers)


def put(path: str, body: Any = _NO_BODY, headers: dict[str, str] | None = None) -> Any:
    return _expect_success("PUT", path, body, headers)


def patch(path: str, body: Any = _NO_BODY, headers: dict[str, str] | None = None) -> Any:
    return _expect_success("PATCH", path, body, headers)


def routes() -> Any:
    return _expect_success("OPTIONS", "/", _NO_BODY, None)
