"""Feeds the watchdog as its environment asks, until a file named hang.PID exists."""

import os
import socket
import time
from pathlib import Path

address = os.environ["NOTIFY_SOCKET"]
microseconds = int(os.environ["WATCHDOG_USEC"])
print(f"WATCHDOG_USEC={microseconds}", flush=True)

with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notifier:
    notifier.connect("\0" + address[1:] if address.startswith("@") else address)
    notifier.send(b"READY=1")
    while True:
        if not Path(f"hang.{os.getpid()}").exists():
            notifier.send(b"WATCHDOG=1")
        time.sleep(microseconds / 1e6 / 20)
