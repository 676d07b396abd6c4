"""Runs finish on the copy of the data that they began on."""

import shutil

import pytest

import clbench
from clbench.engine import task_loop
from data.copies import class_folders, splits
from helpers import planned_jobs


@pytest.fixture
def options(cache, files, tmp_path):
    class_folders(files, splits(6, (32, 32, 3), each=(4, 2)), "abcdef")
    where = {"dataset": str(files), "data_dir": cache, "out": tmp_path / "out"}
    return where | {"methods": "finetune", "backbone": "mlp", "seeds": 1, "set": {"epochs": 1}}


def import_another_copy(files, cache):
    for split in ("train", "test"):
        shutil.rmtree(files / split / "a")
    return clbench.prepare(files, data_dir=cache)


def test_a_queued_run_trains_on_its_copy(cache, files, options):
    (job,) = planned_jobs(prepare=True, **options)
    assert import_another_copy(files, cache) != job.spec.fingerprint
    run = task_loop.Run(job)
    while not run.finished:
        run.advance()
    assert [task.class_names for task in run.plans] == [("a", "b"), ("c", "d"), ("e", "f")]


def test_a_stopped_run_continues_with_its_fingerprint(cache, files, options):
    def stop(run, event):
        if event["kind"] == "task":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        clbench.run(**options, callback=stop)
    (checkpoint,) = options["out"].rglob("checkpoint.safetensors")
    first = clbench.prepare(files, data_dir=cache)
    import_another_copy(files, cache)
    (result,) = clbench.run(**options, fingerprint=first[:12]).results
    assert (result.fingerprint, result.tasks) == (first, 3)
    assert list(options["out"].rglob("result.json")) == [checkpoint.with_name("result.json")]


def test_a_fingerprint_that_is_not_cached_is_refused(options):
    with pytest.raises(clbench.UsageError, match="no copy"):
        clbench.run(**options, fingerprint="0" * 12)
