"""Asks whoever listens at a store's port what it is, before PyTorch takes its bytes for lengths."""

import socket
import struct
import sys
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import TCPStore

from ..errors import LaunchError
from ._patch import warn_once, wrap
from ._places import place_of

# The store's greeting, and a CHECK of one key, which changes nothing there. The key's empty line
# makes a line-based server answer too.
_QUESTION = struct.pack("<BIBQQ4s", 0, 0x3C85F7CE, 5, 1, 4, b"\r\n\r\n")
_NO_SUCH_KEY = b"\x01"
_SECONDS = 2


class _PortTaken(LaunchError, dist.DistNetworkError):
    """It is also PyTorch's own error for a port in use, which callers catch to try another."""


def install() -> None:
    wrap(TCPStore, "__init__", _open_store)


def _answer(host: str, port: int) -> bytes | None:
    """Empty if nothing listens or it hangs up, as a proxy does until its server is up."""
    try:
        with socket.create_connection((host, port), _SECONDS) as line:
            line.sendall(_QUESTION)
            try:
                return line.recv(100)
            except TimeoutError:
                return None
    except (OSError, ValueError, OverflowError):
        return b""


def _open_store(original: Callable[..., None], store: object, *args: Any, **kwargs: Any) -> None:
    given = dict(zip(("host_name", "port", "world_size", "is_master"), args, strict=False)) | kwargs
    host, port = given.get("host_name"), given.get("port")
    has_own_listener = given.get("master_listen_fd") is not None or len(args) > 7
    answer: bytes | None = b""
    if isinstance(host, str) and isinstance(port, int) and port:
        answer = b"" if has_own_listener or given.get("tls_ca") else _answer(host, port)
    remedy = "set MASTER_PORT, or the launcher's port, to a free one"
    if answer is None:
        warn_once(
            f"the listener at {host}:{port} has said nothing for {_SECONDS} s, so it may not be "
            f"PyTorch's store; if the job does not start, {remedy}"
        )
    elif answer not in (b"", _NO_SUCH_KEY):
        place = place_of(sys._getframe())
        error = _PortTaken(
            f"lockstep::check: {host}:{port} is an address already in use, and not by PyTorch's "
            f"store: it said {repr(answer)[1:]}; {remedy}"
            + (f" (called at {place.text})" if place.text else "")
        )
        error.operation, error.file, error.line = "check", place.file, place.line
        error.setting = "MASTER_PORT"
        raise error
    original(store, *args, **kwargs)
