"""Rank 1 starts while another service, here a thread of its own, holds MASTER_PORT."""

import os
import socket
import threading
from datetime import timedelta

import torch.distributed as dist


def serve(listener: socket.socket) -> None:
    """It answers as a web server does."""
    while True:
        with listener.accept()[0] as client:
            client.recv(100)
            client.sendall(b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n")


service = socket.create_server(("127.0.0.1", 0))
threading.Thread(target=serve, args=[service], daemon=True).start()
os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(service.getsockname()[1]))
dist.init_process_group("gloo", rank=1, world_size=2, timeout=timedelta(seconds=5))
