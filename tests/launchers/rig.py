"""A folder with the steered method in it, and real commands to run there."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

import clbench
from clbench.storage.runs import read_result
from helpers import result_files

PATIENCE = 300


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def matrices(out):
    """All that must repeat bit for bit, by run."""
    runs = map(read_result, result_files(out))
    return {run.identity: (run.accuracy, run.validation_accuracy, run.curves) for run in runs}


def alive(processes):
    living = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.append(process)
    return living


class Command:
    """`clbench` in a process group of its own, as a shell starts it."""

    def __init__(self, arguments, stem):
        self._out, self._err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "clbench", *map(str, arguments)],
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    @property
    def err(self):
        return self._err.read_text(encoding="utf-8")

    def wait(self):
        return self.process.wait(PATIENCE)

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def signal_group(self, number):
        os.killpg(self.process.pid, number)


class Rig:
    def __init__(self, folder):
        self.folder = folder / "mes expériences d'été"
        self.folder.mkdir()
        self.out = self.folder / "résultats"
        self.method = shutil.copy(Path(__file__).with_name("steered.py"), self.folder)
        self.commands = []

    def flags(self, seeds=1):
        where = ["--methods", self.method, "--out", self.out]
        return [*where, "--seeds", seeds, "--tasks", 3, "--threads", 1]

    def run(self, **options):
        usual = {"methods": [self.method], "out": self.out, "seeds": 1, "tasks": 3, "threads": 1}
        return clbench.run(**usual | options)

    def unbroken(self, **options):
        self.order()
        self.run(out=self.folder / "unbroken", isolate=True, **options)
        return matrices(self.folder / "unbroken")

    def start(self, *arguments):
        self.commands.append(Command(arguments, self.folder / f"command{len(self.commands)}"))
        return self.commands[-1]

    def order(self, **task_by_action):
        (self.folder / "order.json").unlink(missing_ok=True)
        if task_by_action:
            (self.folder / "order.json").write_text(json.dumps(task_by_action))

    def paused(self):
        return [int(path.name.partition("-")[2]) for path in self.folder.glob("paused-*")]

    def learned(self):
        """The tasks that were trained since the last call."""
        log = self.folder / "learned.log"
        tasks = sorted(map(int, log.read_text().split())) if log.exists() else []
        log.unlink(missing_ok=True)
        return tasks

    def files(self, pattern):
        return sorted((self.out / "runs").rglob(pattern))

    def close(self):
        self.order()
        for command in self.commands:
            if command.process.poll() is None:
                command.signal_group(signal.SIGKILL)
                command.wait()
