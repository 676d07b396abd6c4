"""Several runs at once, and several commands on one folder."""

import errno
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch

import clbench
from clbench.launchers import processes
from clbench.planning.devices import place
from clbench.planning.request import RunOptions
from clbench.storage.locks import DeviceLog
from helpers import result_files
from launchers.rig import alive, matrices, until


def test_two_jobs_give_the_matrices_of_one(cli, tmp_path):
    flags = "--methods", "wsn,leaf_ncd", "--seeds", 2, "--tasks", 2, "--set", "epochs=2"
    for jobs in (1, 2):
        assert cli("run", *flags, "--threads", 1, "--jobs", jobs, "--out", jobs).status == 0
    assert len(matrices(tmp_path / "1")) == 4
    assert matrices(tmp_path / "1") == matrices(tmp_path / "2")


def test_status_follows_a_sweep_and_shared_times_are_marked(rig):
    rig.order(pause=1)
    with ThreadPoolExecutor() as pool:
        sweep = pool.submit(rig.run, seeds=3, jobs=2)
        try:
            until(lambda: len(rig.paused()) == 2 or sweep.done())
            assert clbench.status(rig.out).counts == {"running": 2, "queued": 1}
        finally:
            rig.order()
    assert clbench.status(rig.out).counts == {"done": 3}
    assert "† Other runs shared the device" in sweep.result().render()
    assert not any(run.shared_device for run in rig.run(seeds=2, out=rig.out / "alone").results)


def test_sharing_is_seen_by_device(tmp_path):
    (tmp_path / ".locks").mkdir()
    first, second, elsewhere, later = (DeviceLog(tmp_path, gpu) for gpu in "aaba")
    for log in (first, second, elsewhere, first, second, elsewhere, later, later):
        log.sign()
    assert [log.shared for log in (first, second, elsewhere, later)] == [True, True, False, False]


def test_a_killed_worker_fails_only_its_run(rig):
    rig.order(die_once=1)
    report = rig.run(seeds=3, jobs=2)
    assert len(report.results) == 2
    assert ["killed by signal 9" in run.error for run in report.unfinished] == [True]


def test_a_kill_is_not_explained_by_an_earlier_attempts_traceback(rig):
    rig.order(misspelt=0)
    rig.run(isolate=True)
    (raised,) = clbench.status(rig.out).runs
    assert "KeyError: 'misspelt'" in raised.log.read_text(encoding="utf-8")

    rig.order(die=0)
    rig.run(isolate=True)
    (killed,) = clbench.status(rig.out).runs
    assert ("killed by signal 9" in killed.detail, killed.log) == (True, None)


def test_peak_ram_excludes_an_earlier_runs(rig):
    heavy, light = rig.run(tasks=1, set={"ballast_mb": [400, 0]}, isolate=True).results
    assert heavy.settings["ballast_mb"] == 400
    assert heavy.peak_ram_mb - light.peak_ram_mb > 300
    assert rig.run(tasks=2).results[0].peak_ram_mb is None


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_90"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: (9, 0))


@pytest.mark.parametrize(
    ("options", "slots", "threads"),
    [
        ({"device": "cpu"}, ["cpu"], None),
        ({"device": "cpu", "jobs": 3}, ["cpu"] * 3, 2),
        ({"device": "cpu", "jobs": 9}, ["cpu"] * 9, 1),
        ({"device": "cuda:0, cuda:1"}, ["cuda:0", "cuda:1"], 4),
        ({"device": "cuda:0,cuda:1", "jobs": 4, "threads": 3}, ["cuda:0", "cuda:1"] * 2, 3),
    ],
)
def test_devices_and_threads_are_shared_out(two_gpus, monkeypatch, options, slots, threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    assert place(RunOptions.load(**options)) == (slots, threads)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--jobs", "0"], "jobs='0' is refused"),
        (["--threads", "1000000000"], "--threads 1000000000 is too many"),
        (["--device", "cuda:0,cuda:2"], "cuda:2 is not available"),
        (["--device", "cpu,cuda:0"], "mixes the CPU and GPUs"),
        (["--launcher", "pbs"], "'local' or 'slurm'"),
        (["--detach"], "need --launcher slurm"),
    ],
)
def test_bad_placement_is_refused(cli, tmp_path, two_gpus, flags, cause):
    outcome = cli("run", *flags)
    assert (outcome.status, cause in outcome.err) == (2, True)
    assert not (tmp_path / "results").exists()


def test_far_more_jobs_than_runs_cost_nothing(cli, rig):
    assert len(place(RunOptions.load(jobs=10**6)).slots) == max(256, os.cpu_count())
    assert cli("run", *rig.flags(), "--jobs", 10**9).status == 0
    assert clbench.status(rig.out).counts == {"done": 1}


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_refused_and_can_be_read(cli, rig, monkeypatch, number):
    def flock(*arguments):
        raise OSError(number, os.strerror(number))

    rig.order(misspelt=0)
    rig.run()
    monkeypatch.setattr("fcntl.flock", flock)
    rig.order()
    outcome = cli("run", *rig.flags())
    assert (outcome.status, "`flock` mount option" in outcome.err) == (2, True)
    assert rig.learned() == []
    assert clbench.status(rig.out).counts == {"failed": 1}


def test_a_class_that_no_worker_could_import_is_refused(tmp_path):
    class Local(clbench.Method):
        pass

    with pytest.raises(clbench.UsageError, match="cannot import Local"):
        clbench.run(methods=[Local], jobs=2, out=tmp_path)


@pytest.mark.cuda
def test_two_jobs_on_one_gpu_give_the_matrices_of_one(rig):
    rig.run(seeds=2, device="cuda:0,cuda:0")
    assert len(matrices(rig.out)) == 2
    assert matrices(rig.out) == rig.unbroken(seeds=2, device="cuda")


@pytest.mark.slow
def test_spawned_workers_agree_with_forked_ones(rig, monkeypatch):
    expected = rig.unbroken(seeds=2)
    monkeypatch.setattr(processes, "START_METHOD", "spawn")
    rig.run(seeds=2, jobs=2, data_dir=rig.folder / "données à moi")
    assert matrices(rig.out) == expected


@pytest.mark.slow
def test_two_commands_share_the_work(rig):
    rig.order(pause=0)  # until each command holds a run
    commands = [rig.start("run", *rig.flags(seeds=6)) for _ in range(2)]
    until(lambda: len(rig.paused()) == 2)
    rig.order()
    assert [command.wait() for command in commands] == [0, 0]
    assert rig.learned() == [0] * 6 + [1] * 6 + [2] * 6
    assert all("done by another command" in command.err for command in commands)
    assert matrices(rig.out) == rig.unbroken(seeds=6)


@pytest.mark.slow
def test_a_waiting_command_takes_over_from_one_that_is_killed(rig, caplog):
    caplog.set_level("INFO", "clbench")
    rig.order(pause=1)
    first = rig.start("run", *rig.flags())
    until(rig.paused)
    family = first.descendants()
    with ThreadPoolExecutor() as pool:
        second = pool.submit(rig.run, isolate=True)
        try:
            until(lambda: "which another command is training" in caplog.text or second.done())
            first.process.kill()
            until(lambda: not alive(family))
        finally:
            rig.order()
    assert not second.result().unfinished
    assert rig.learned() == [0, 1, 2]
    assert matrices(rig.out) == rig.unbroken()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_stops_every_worker_and_loses_no_task(rig, number):
    rig.run(isolate=True)
    (rig.out / "leaderboard.csv").unlink()
    rig.order(pause=1)
    command = rig.start("run", *rig.flags(seeds=4), "--jobs", 2)
    until(lambda: len(rig.paused()) == 2)
    family = command.descendants()
    if number == signal.SIGINT:
        command.signal_group(number)  # as a terminal does
    else:
        command.process.terminate()
    assert command.wait() == 128 + number
    assert not set(rig.paused()) & {process.pid for process in alive(family)}
    until(lambda: not alive(family))
    assert "Finished tasks are kept" in command.err
    assert "Traceback" not in command.err
    assert (rig.out / "leaderboard.csv").exists()
    assert clbench.status(rig.out).counts == {"done": 1, "missing": 3}

    rig.order()
    rig.learned()
    rig.run(seeds=4, isolate=True)
    assert rig.learned() == [0, 1, 1, 1, 2, 2, 2]
    assert matrices(rig.out) == rig.unbroken(seeds=4)


@pytest.mark.slow
def test_an_interrupt_does_not_warn_of_a_workers_semaphore(rig):
    with Path(rig.method).open("a") as source:  # numba and tqdm make one too
        source.write("\nimport multiprocessing\nLOCK = multiprocessing.RLock()\n")
    rig.order(pause=0)
    command = rig.start("run", *rig.flags())
    until(rig.paused)
    family = command.descendants()
    command.signal_group(signal.SIGINT)
    assert command.wait() == 130
    until(lambda: not alive(family))
    assert command.err.endswith("repeat the command to continue.\n")


@pytest.mark.slow
def test_fifty_runs_survive_twenty_kills(rig):
    options = {"methods": "wsn,leaf_ncd", "seeds": 25, "set": "epochs=2", "threads": 1, "jobs": 2}
    flags = [part for name, value in options.items() for part in (f"--{name}", value)]
    chance = random.Random(0)
    victims = ["parent"] * 4 + ["worker"] * 16
    chance.shuffle(victims)

    def workers():
        with suppress(psutil.NoSuchProcess):
            helpers = psutil.Process(command.process.pid).children()
            return alive(worker for helper in helpers for worker in helper.children())

    command = rig.start("run", *flags, "--out", rig.out)
    while victims:
        until(lambda: workers() or command.process.poll() is not None)  # noqa: B023
        time.sleep(chance.uniform(0, 0.4))  # the moment is what is random
        assert len(result_files(rig.out)) < 50
        if command.process.poll() is not None:
            command = rig.start("run", *flags, "--out", rig.out)
        elif victims[-1] == "parent":
            command.process.kill()
            command.wait()
            victims.pop()
        elif living := workers():
            with suppress(psutil.NoSuchProcess):
                chance.choice(living).kill()
                victims.pop()
    command.wait()

    assert not clbench.run(**options, out=rig.out).unfinished
    clbench.run(**options, out=rig.folder / "unbroken")
    assert len(matrices(rig.out)) == 50
    assert matrices(rig.out) == matrices(rig.folder / "unbroken")
    assert {path.name for path in rig.files("*") if path.is_file()} == {"result.json"}
