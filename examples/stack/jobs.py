"""Jobs for the RQ workers."""

import time


def greet(name: str) -> None:
    print(f"hello, {name}", flush=True)


def leak(mebibytes: int) -> None:
    """Takes that much memory, and keeps it for as long as RQ lets a job run."""
    hoard = b"x" * (mebibytes << 20)
    while hoard:
        time.sleep(1)
