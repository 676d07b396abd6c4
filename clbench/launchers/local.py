"""Runs on this machine: in the caller's process, or each in its own, several at once."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from clbench.core.errors import log
from clbench.core.results import Event
from clbench.launchers import processes
from clbench.launchers.trackers import ENDINGS
from clbench.launchers.worker import BUSY, Observer, attempt, attempt_alone, fail
from clbench.planning.jobs import Job


class _Queue:
    """A run that another command is training goes to the back, and is then waited for."""

    def __init__(self, jobs: Sequence[Job], observe: Observer) -> None:
        self.turns = deque((job, False) for job in jobs)
        self.observe = observe

    def take(self) -> tuple[Job, bool]:
        job, waits = self.turns.popleft()
        if waits and not job.is_done:
            log.info("Waiting for %s, which another command is training.", job.spec.label)
        return job, waits

    def end(self, job: Job, ending: Event) -> None:
        if ending["kind"] == BUSY:
            self.turns.append((job, True))
        else:
            self.observe(job, ending)


def in_this_process(jobs: Sequence[Job], observe: Observer) -> None:
    queue = _Queue(jobs, observe)
    while queue.turns:
        job, waits = queue.take()
        queue.end(job, attempt(job, partial(observe, job), wait=waits, own_process=False))


@dataclass
class _Worker:
    job: Job
    process: BaseProcess
    ending: Event | None = None

    def finish(self) -> Event:
        self.process.join()
        if self.ending:
            return self.ending
        if self.job.is_done:  # killed after its last write
            return {"kind": "skipped"}
        code = self.process.exitcode or 0
        if code < 0:
            return fail(self.job, f"its process was killed by signal {-code}. Was memory short?")
        return fail(self.job, f"its process ended early, with status {code}.")


def in_own_processes(jobs: Sequence[Job], observe: Observer, slots: Sequence[str]) -> None:
    """Keep a process busy for each of `slots`, which name their devices."""
    queue, free = _Queue(jobs, observe), deque(slots)
    workers: dict[Any, _Worker] = {}  # by the pipe that brings their events
    try:
        while queue.turns or workers:
            while queue.turns and free:
                job, waits = queue.take()
                job = replace(job, device=free.popleft())
                context = processes.started_context()
                events, sender = context.Pipe(duplex=False)
                process = context.Process(target=_work, args=(job, waits, sender))
                with sender:
                    process.start()
                workers[events] = _Worker(job, process)
            for events in wait(list(workers)):
                worker = workers[events]
                if (event := _receive(events)) is None:
                    queue.end(worker.job, worker.finish())
                    free.append(workers.pop(events).job.device)
                elif event["kind"] in (*ENDINGS, BUSY):
                    worker.ending = event
                else:
                    observe(worker.job, event)
    finally:
        for worker in workers.values():
            worker.process.kill()
        for worker in workers.values():
            worker.process.join()


def _receive(events: Any) -> Event | None:
    try:
        event: Event = events.recv()
    except (EOFError, OSError):  # the second, if its process was killed within a message
        events.close()
        return None
    return event


def _work(job: Job, waits: bool, events: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C does
    threading.Thread(target=_die_with_parent, daemon=True).start()
    os.dup2(2, 1)  # standard output is for tables
    with suppress(OSError):  # multiprocessing closed it, and a debugger needs it
        sys.stdin = os.fdopen(0, closefd=False)

    def send(event: Event) -> None:
        try:
            events.send(event)
        except BrokenPipeError:  # the parent died, which is no failure of the run
            os._exit(1)

    attempt_alone(job, send, wait=waits)


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
