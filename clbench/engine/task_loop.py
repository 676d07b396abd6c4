"""One run: the task loop, the clocks, and the only place that holds test data."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from clbench.api.task import Split, Task
from clbench.core.errors import DamagedFile, RunError, catching_exit, describe
from clbench.core.files import set_aside
from clbench.core.identity import RunSpec
from clbench.core.monitor import Monitor, monitoring, untimed_imports
from clbench.core.randomness import seed_stream
from clbench.core.results import Curve, Event, History, Matrix, RunResult, TaskCost, now
from clbench.core.settings import validate
from clbench.engine import machine
from clbench.engine.extraction import Extraction
from clbench.engine.model import Model, configured, learned, restore, stored
from clbench.engine.scoring import accuracies
from clbench.planning import registry
from clbench.planning.jobs import Job
from clbench.planning.setups import DATA, section
from clbench.storage import checkpoint

Listener = Callable[[Event], None]

# PyTorch takes seconds to import these at their first use, as by a class of torch.optim.
_LOADED_LATE = ("torch._dynamo", "torch.fx.experimental.symbolic_shapes")


class Run:
    def __init__(
        self, job: Job, listen: Listener = lambda event: None, own_process: bool = False
    ) -> None:
        self.job, self.spec, self.device = job, job.spec, torch.device(job.device)
        self.listen, self.own_process = listen, own_process
        method, dataset = registry.method(job.method).cls, registry.dataset(job.dataset).cls
        options = validate(dataset.Options, section(self.spec.overrides, DATA), self.spec.dataset)
        self.benchmark = dataset(options, job.cache)
        if not (self.spec.fingerprint and self.benchmark.use_copy(self.spec.fingerprint)):
            raise RunError("its data changed after the command began. Repeat the command.")
        self.plans = self.benchmark.plan(self.spec.seed)
        backbone = configured(registry.backbone(job.backbone), self.spec)
        shape = self.benchmark.shape
        self.model = Model(method, backbone, self.spec, shape, self.plans, self.device)
        self.method = self.model.method
        encoder = self.model.encoder
        self._extraction = encoder and Extraction(encoder, job, listen)
        self.history = History(hardware=machine.hardware(self.device))
        self._held_out: dict[int, tuple[Split, Split]] = {}  # validation and test

    @property
    def learned(self) -> int:
        return len(self.history.accuracy)

    @property
    def finished(self) -> bool:
        return self.learned == self.spec.tasks

    def snapshot(self) -> dict[str, Any]:
        return stored(self.model) | {"history": self.history.model_dump_json()}

    def resume(self) -> None:
        path = self.job.folder.checkpoint
        if not path.exists():
            return
        try:
            saved = checkpoint.load(path, self.device)
            if (owner := RunSpec.model_validate(saved["spec"])).identity != self.spec.identity:
                raise DamagedFile(f"{path} belongs to another run: {owner.label}.")
        except DamagedFile as damage:
            set_aside(path, damage)
            return
        restore(self.model, saved)
        hardware = self.history.hardware
        self.history = History.model_validate_json(saved["history"])
        if hardware not in self.history.hardware.split(" and "):
            self.history.hardware += f" and {hardware}"
        self.method.network.outputs.tasks_seen = self.learned
        for index in range(self.learned):
            self.load(index)

    def load(self, index: int) -> Task:
        train, validation, test = self._splits(index)
        self._held_out[index] = validation, test
        if not self._extraction:
            benchmark = self.benchmark
            train = replace(train, crop_padding=benchmark.crop_padding, flip=benchmark.flip)
        # A copy, so that a method that edits its data in place cannot change its own scores.
        validation = replace(validation, x=validation.x.clone(), y=validation.y.clone())
        return Task(index, self.plans[index].classes, train, validation)

    def advance(self) -> None:
        """Learn the next task, or all of them for a joint method, then test on those learned."""
        first, joint = self.learned, self.method.traits.joint
        end = self.spec.tasks if joint else first + 1
        self.method.network.outputs.tasks_seen = end
        try:
            with catching_exit():
                cost = self._learn([self.load(index) for index in range(first, end)])
                self._settle(range(first, end))
                validations, tests = zip(*map(self._held_out.__getitem__, range(end)), strict=True)
                validation = accuracies(self.method, validations) if all(validations) else None
                test = accuracies(self.method, tests)
        except Exception as error:
            raise RunError(f"task {first}: {describe(error)}") from error
        _add_row(self.history.accuracy, test.plain)
        _add_row(self.history.validation_accuracy, validation.plain if validation else [None] * end)
        if test.masked:
            _add_row(self.history.masked_accuracy, test.masked)
        self.history.per_task.append(cost)

    def make_independent_of_the_batch(self) -> None:
        """Give a network that was scored with each batch's statistics its tasks' own."""
        if (network := self.method.network).depends_on_batch:
            network.statistics.store(len(self.plans), self.device)
            self._gather_statistics(range(self.learned))

    def progress(self) -> Event:
        return {
            "kind": "task",
            "task": self.learned - 1,
            "accuracy": self.history.accuracy[-1],
            "validation_accuracy": self.history.validation_accuracy[-1],
            "seconds": self.history.per_task[-1].seconds,
        }

    def result(self) -> RunResult:
        costs = self.history.per_task
        return RunResult(
            **self.spec.model_dump(),
            **self.history.model_dump(),
            settings=self.job.settings,
            departures=self.job.departures,
            paths=self.job.paths,
            test_sizes=[len(test) for _, test in self._held_out.values()],
            traits=self.method.traits,
            train_seconds=sum(cost.seconds for cost in costs),
            state_mb=costs[-1].state_mb,
            peak_gpu_mb=_peak([cost.peak_gpu_mb for cost in costs]),
            peak_ram_mb=_peak([cost.peak_ram_mb for cost in costs]),
            notes=self.method.notes(),
            finished_at=now(),
            threads=torch.get_num_threads(),
            versions=machine.versions(),
        )

    def _learn(self, tasks: list[Task]) -> TaskCost:
        seed_stream(self.spec.seed, f"task {tasks[0].index}")
        if on_gpu := self.device.type == "cuda":
            torch.cuda.synchronize()
            torch.cuda.reset_peak_memory_stats()
        with monitoring(Monitor(self._record)) as monitor, untimed_imports(_LOADED_LATE):
            started = monitor.now()
            if self.method.traits.joint:
                self.method.learn_jointly(tasks)
            else:
                self.method.learn(tasks[0])
        if on_gpu:
            torch.cuda.synchronize()
        seconds = monitor.now() - started
        gpu, peak_gpu = machine.gpu_memory_mb() if on_gpu else (None, None)
        return TaskCost(
            seconds=seconds,
            state_mb=checkpoint.megabytes(learned(self.model)),
            gpu_mb=gpu,
            peak_gpu_mb=peak_gpu,
            peak_ram_mb=machine.peak_ram_mb() if self.own_process else None,
        )

    def _settle(self, new_tasks: Iterable[int]) -> None:
        """Ready the network for testing, however the method trained it."""
        network = self.method.network.eval()
        if network.statistics.are_stored and network.knows_task:
            self._gather_statistics(network.fitted_tasks | (network.probed_tasks & {*new_tasks}))
        elif network.statistics.are_stored and network.recent_inputs:
            self._gather_statistics([max(new_tasks)])
        network.recent_inputs.clear()
        network.fitted_tasks.clear()
        network.probed_tasks.clear()

    def _gather_statistics(self, task_ids: Iterable[int]) -> None:
        for index in sorted(task_ids):
            train = next(self._splits(index))
            self.method.network.gather_statistics(self._predict, train, index)

    def _predict(self, x: torch.Tensor, task_id: int) -> torch.Tensor:
        return self.method.predict(x, task_id if self.method.network.knows_task else None)

    def _record(self, report: Event) -> None:
        report = report | {"task": self.learned}
        if report["kind"] == "curve":
            self.history.curves.append(Curve(**report))
            return
        if report["kind"] == "event":
            report["event"] = _as_json(report["event"])
            self.history.events.append(report["event"] | {"task": self.learned})
        self.listen(report)

    def _splits(self, index: int) -> Iterator[Split]:
        """A task's training, validation and test data, on the device."""
        data = self.benchmark.load(self.spec.seed, index)
        inputs: Iterable[torch.Tensor]
        if self._extraction:
            before = self._extraction.seconds
            inputs = self._extraction.features(data, index)
            self.history.extraction_seconds += self._extraction.seconds - before
        else:
            inputs = (torch.tensor(x, device=self.device).permute(0, 3, 1, 2) for x, _ in data)
        for x, (_, labels) in zip(inputs, data, strict=True):
            y = torch.tensor(labels, device=self.device, dtype=torch.int64)
            if self.spec.scenario == "class":
                y += self.method.network.outputs.of(index).start
            yield Split(x, y)


def _add_row(matrix: Matrix, row: Sequence[float | None]) -> None:
    """A joint method has only the last row."""
    matrix.extend([None] * length for length in range(len(matrix) + 1, len(row)))
    matrix.append(list(row))


def _as_json(event: Event) -> Event:
    """Tensors and numpy values become lists and numbers; NaN and infinities become null."""
    text = json.dumps(event, default=lambda value: value.tolist())
    parsed: Event = json.loads(text, parse_constant=lambda name: None)
    return parsed


def _peak(values: Sequence[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)
