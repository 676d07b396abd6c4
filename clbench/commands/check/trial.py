"""One method under test: its short runs, and the reference run that the others must equal."""

from dataclasses import replace
from typing import Any

from clbench.commands.check import digests
from clbench.commands.check.digests import Digests
from clbench.core.errors import RunError, catching_exit, describe
from clbench.engine.task_loop import Run
from clbench.planning.jobs import Job
from clbench.storage import checkpoint
from clbench.storage.runs import RunFolder

BATCH_SIZE = 16
SHORT_EPOCHS = 2


class Trial:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.error: str | None = None  # why the reference run did not end
        self.reference: Run
        # These lists have an entry for each call of `learn`.
        self.after_learning: list[Digests] = []
        self.after_testing: list[Digests] = []
        self.saved: list[Job] = []  # each resumes from its own checkpoint
        self.restart_fault: str | None = None

    def variant(
        self, options: dict[str, Any] | None = None, *, short: bool = True, **spec: Any
    ) -> Job:
        """The job with small batches, then these options and fields."""
        limits = {"batch_size": BATCH_SIZE} | ({"epochs": SHORT_EPOCHS} if short else {})
        settings = self.job.settings
        lowered = {key: min(settings[key], top) for key, top in limits.items() if key in settings}
        spec["overrides"] = self.job.spec.overrides | lowered | (options or {})
        return replace(self.job, spec=self.job.spec.model_copy(update=spec))

    def train_reference(self) -> None:
        try:
            with catching_exit():
                run = self.reference = Run(self.variant())
            self._watch_learning(run)
            while not run.finished:
                run.advance()
                self._save(run)
                self.after_testing.append(digests.of_everything(run))
        except Exception as error:
            self.error = describe(error)

    def _watch_learning(self, run: Run) -> None:
        """`advance` also predicts, so the state before that is taken as `learn` returns."""
        name = "learn_jointly" if run.method.traits.joint else "learn"
        learn = getattr(run.method, name)

        def watched(tasks: Any) -> None:
            learn(tasks)
            self.after_learning.append(digests.of_state(run))

        setattr(run.method, name, watched)

    def _save(self, run: Run) -> None:
        job = replace(run.job, folder=RunFolder(run.job.folder.path / str(run.learned)))
        try:
            checkpoint.save(job.folder.checkpoint, run.snapshot())
        except RunError as error:
            self.restart_fault = str(error)
        self.saved.append(job)


def trained(job: Job) -> Run:
    run = Run(job)
    while not run.finished:
        run.advance()
    return run
