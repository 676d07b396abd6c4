"""A method that a test steers through files beside it, which are no part of a run's identity."""

import json
import os
import signal
import time
from pathlib import Path

import torch

from clbench import Between, Method, Training, option
from clbench.kit import fit
from clbench.storage import checkpoint

HERE = Path(__file__).parent


class Steered(Method):
    class Options(Training):
        epochs: int = option(2, "Few.", ge=1)
        lr: float = option(0.01, "High.", gt=0)
        ballast_mb: int = option(0, "Memory to touch.", ge=0)
        shape: tuple[int, ...] | None = option((1,), "Unused.")

    search_space = {"lr": Between(1e-4, 0.1, log=True), "epochs": Between(1, 2)}  # noqa: RUF012

    def learn(self, task):
        torch.ones(self.options.ballast_mb * 2**18)
        fit(self.network, task, self.options)
        order = HERE / "order.json"
        for action, index in json.loads(order.read_text()).items() if order.exists() else ():
            if index == task.index:
                globals()[action]()
        fit(self.network, task, self.options, label="again")
        with (HERE / "learned.log").open("a") as log:
            print(task.index, file=log)


def pause():
    (HERE / f"paused-{os.getpid()}").touch()
    while (HERE / "order.json").exists():
        time.sleep(0.02)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_once():
    try:
        (HERE / "died").touch(exist_ok=False)
    except FileExistsError:
        return
    die()


def die_saving():
    save_file = checkpoint.save_file

    def half_written(tensors, path, metadata):
        save_file(tensors, path, metadata)
        os.truncate(path, path.stat().st_size // 2)
        die()

    checkpoint.save_file = half_written


def fill_disk():
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
