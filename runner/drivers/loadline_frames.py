"""Frames on a socket to the runner: two big-endian lengths, a JSON head and a body."""

import json
import socket
import struct
from typing import Any

_PREFIX = struct.Struct(">II")


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._reader = connection.makefile("rb")

    def send(self, head: object, body: bytes = b"") -> None:
        encoded = json.dumps(head).encode()
        self._connection.sendall(_PREFIX.pack(len(encoded), len(body)) + encoded + body)

    def receive(self) -> "tuple[Any, bytes]":
        prefix = self._reader.read(_PREFIX.size)
        if len(prefix) < _PREFIX.size:
            raise EOFError("the runner has gone")
        head_length, body_length = _PREFIX.unpack(prefix)
        return json.loads(self._reader.read(head_length)), self._reader.read(body_length)
