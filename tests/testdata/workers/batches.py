"""RQ jobs that report to the test through files in the working directory."""

import os
import time
from pathlib import Path

import jobs
from rq import Queue, get_current_job


def append(name: str, number: int) -> None:
    with Path(name).open("a") as file:
        file.write(f"{number}\n")


def fill(batch: str, count: int) -> None:
    """Enqueues a batch, which is quicker than one "rq enqueue" for each job."""
    queue = Queue(connection=get_current_job().connection)
    for number in range(count):
        queue.enqueue(work, batch, number)


def work(batch: str, number: int) -> None:
    """Lasts until the test opens the batch's gate, or the worker is asked to stop."""
    job = get_current_job()
    append(f"{batch}.begun", number)
    worker = f"rq:worker:{job.worker_name}"
    while not Path(f"{batch}.gate").exists() and not job.connection.hexists(worker, "shutdown_requested_date"):
        time.sleep(0.05)
    append(f"{batch}.done", number)


def occupy(name: str, mebibytes: int) -> None:
    """Reports its own pid and its worker's, and then never ends."""
    append(f"{name}.job", os.getpid())
    append(f"{name}.worker", os.getppid())
    jobs.leak(mebibytes)
