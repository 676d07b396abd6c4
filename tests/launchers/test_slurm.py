"""The tests marked `slurm` need the Slurm that with_slurm.sh starts, and use no other."""

import os
import signal
import subprocess
import tomllib
from pathlib import Path

import psutil
import pytest
from packaging.requirements import Requirement

import clbench
from clbench.core import errors
from clbench.launchers import squeue
from clbench.launchers.slurm import follow
from clbench.planning import sbatch
from clbench.planning.request import RunOptions
from clbench.storage.runs import ArrayTask
from helpers import planned_jobs
from launchers.rig import matrices, until


def request(**options):
    return sbatch.request(RunOptions.load(launcher="slurm", **options))


@pytest.mark.parametrize(
    ("time", "minutes"),
    [(90, 90), ("5:30", 6), ("4:00:00", 240), ("2-00", 2880), ("1-2:03", 1563), ("1-0:0:1", 1441)],
)
def test_time_limits_are_read_as_slurm_reads_them(time, minutes):
    assert request(slurm={"time": time}).minutes == minutes


def test_flags_are_laid_over_the_config_file(tmp_path):
    config = tmp_path / "cluster.toml"
    config.write_text('[slurm]\npartition = "a"\nmem = "8G"\ncpus_per_task = 4\nexclusive = true\n')
    flags = {"partition": "b", "mem": "8G", "exclusive": True, "account": "lab"}
    assert request(config=config, slurm=["partition=b", "account=lab"]) == (240, 4, False, flags)


def test_the_device_follows_the_request_and_not_the_login_node(tmp_path):
    assert request(device="cuda").flags == {"gpus": "1"}
    assert request(device="cuda", slurm="gres=gpu:a100:1").flags == {"gres": "gpu:a100:1"}
    assert not request(slurm="gpus=0").has_gpu
    listing = clbench.run(launcher="slurm", slurm="gpus=1", dry_run=True, out=tmp_path)
    assert {run.spec.device for run in listing.unfinished} == {"cuda"}


@pytest.mark.parametrize(
    ("gpus", "cpus"),
    [("gpus=1", 3), ("gpus=a100:2", 6), ("gres=gpu", 3), ("gres=tmp:5,gpu:a100:2,fpga:0", 6)],
)
def test_cores_for_each_gpu_become_the_jobs_cores(gpus, cpus):
    assert request(slurm=[gpus, "cpus-per-gpu=3"]) == (240, cpus, True, dict([gpus.split("=")]))


def test_only_the_variables_that_would_override_the_request_are_hidden(monkeypatch):
    kept = {"SLURM_CONF", "SLURM_CLUSTERS", "SBATCH_ACCOUNT", "SBATCH_QOS", "SBATCH_MEM_BIND"}
    ours = "JOB_NAME", "ARRAY_INX", "TIMELIMIT", "NO_REQUEUE", "WAIT", "GRES", "CPUS_PER_GPU"
    hidden = {f"SBATCH_{name}" for name in (*ours, "PARTITION", "MEM_PER_NODE")}
    hidden |= {"SLURM_ARRAY_JOB_ID", "SLURM_CPU_BIND", "SRUN_CPUS_PER_TASK"}
    for name in kept | hidden:
        monkeypatch.setenv(name, "1")
    before = dict(os.environ)
    with sbatch.overriding_variables_hidden(request(slurm=["partition=a", "mem-per-cpu=1G"])):
        assert (kept | hidden) & set(os.environ) == kept
    assert os.environ == before


def test_no_library_is_allowed_at_a_version_known_to_fail():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    optional = project["optional-dependencies"]
    lines = *project["dependencies"], *optional["slurm"], *optional["tune"]
    allowed = {each.name: each.specifier for each in map(Requirement, lines)}
    failing = {"filelock": "3.29.7", "submitit": "1.5.3", "optuna": "4.99"}
    assert [name for name, version in failing.items() if version in allowed[name]] == []


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--slurm", "time=soon"], "not a time limit"),
        (["--slurm", "time=0"], "not a time limit"),
        (["--slurm", "comment=two\nlines"], "on one line"),
        (["--slurm", "job_name=mine"], "clbench must decide"),
        (["--slurm", "cpus-per-task=2", "--threads", "3"], "equal any --threads"),
        (["--slurm", "cpus-per-gpu=2"], "needs a GPU"),
        (["--slurm", "parsable=true"], "clbench must decide"),
        (["--device", "cuda:1"], "Slurm chooses"),
        (["--out", "100%"], "its path has a %"),
        ([], "slurm-client"),
    ],
)
def test_bad_requests_are_refused(cli, tmp_path, monkeypatch, flags, cause):
    monkeypatch.setenv("PATH", str(tmp_path))
    outcome = cli("run", "--launcher", "slurm", *flags)
    assert (outcome.status, cause in outcome.err) == (2, True)
    assert not list(tmp_path.iterdir())


def test_a_missing_submitit_is_named(cli, monkeypatch):
    monkeypatch.setattr(squeue, "is_installed", lambda: True)
    monkeypatch.setattr(errors, "find_spec", lambda module: None)
    outcome = cli("run", "--launcher", "slurm")
    assert (outcome.status, "pip install submitit" in outcome.err) == (2, True)


def test_a_job_whose_last_event_was_lost_ends_with_its_stored_error(tmp_path, monkeypatch):
    (job,) = planned_jobs(methods="wsn", seeds=1, out=tmp_path)
    job.folder.mark_unfinished(job.spec, "it diverged")
    monkeypatch.setattr(squeue, "look_up", lambda array_tasks: {})
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    events = []
    array_tasks = {job.spec.identity: ArrayTask(array="gone", index=0)}
    follow([job], array_tasks, lambda job, event: events.append(event))
    assert events == [{"kind": "failed", "error": "it diverged"}]


def slurm(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()


def submitted():
    return set(slurm("squeue", "--array", "--states=all", "--noheader", "--format=%i"))


@pytest.fixture
def cluster(rig):
    """Gives the ids of the jobs that the test has submitted so far."""
    if os.environ.get("CLBENCH_TEST_SLURM", "") != os.environ.get("SLURM_CONF"):
        pytest.skip("run it with `make test-slurm`")
    earlier = submitted()
    yield lambda: sorted(submitted() - earlier)
    slurm("scancel", "--me")


@pytest.mark.slurm
def test_an_array_finishes_and_a_repeat_submits_nothing(cli, rig, cluster):
    flags = "run", *rig.flags(seeds=4), "--launcher", "slurm", "--slurm", "comment=it's $HOME; é"
    flags += "--data-dir", rig.folder / "données"
    rig.order(pause=1)
    detached = cli(*flags, "--detach")
    assert detached.status == 0
    assert "Prepared digits" in detached.err
    assert detached.err.count("Submitted") == 2  # this Slurm's arrays hold three
    assert len(jobs := cluster()) == 4
    assert slurm("squeue", "-h", "-j", jobs[0], "-o", "%k") == ["it's", "$HOME;", "é"]

    until(lambda: len(rig.paused()) == 2)
    assert clbench.status(rig.out).counts == {"running": 2, "queued": 2}
    assert "4 of 4 runs are already queued or running" in cli(*flags, "--detach").err
    rig.order()
    waited = cli(*flags)
    assert (waited.status, "4 seeds" in waited.out) == (0, True)
    assert cli(*flags).status == 0
    assert cluster() == jobs
    assert rig.learned() == [0] * 4 + [1] * 4 + [2] * 4
    assert matrices(rig.out) == rig.unbroken(seeds=4)


@pytest.mark.slurm
def test_requeued_jobs_continue_to_the_same_matrix(rig, cluster):
    rig.order(pause=2)
    rig.run(seeds=2, launcher="slurm", detach=True)
    until(lambda: len(rig.paused()) == 2)
    first_lives, (pre_empted, out_of_time) = set(rig.paused()), cluster()
    slurm("scontrol", "requeue", pre_empted)
    slurm("scancel", "--signal=USR2", out_of_time)  # what Slurm sends before the time limit
    until(lambda: len(set(rig.paused()) - first_lives) == 2)
    rig.order()

    starts = []
    report = rig.run(
        seeds=2,
        launcher="slurm",
        callback=lambda run, event: event["kind"] == "started" and starts.append(event["task"]),
    )
    assert not report.unfinished
    assert cluster() == [pre_empted, out_of_time]
    assert rig.learned() == [0, 0, 1, 1, 2, 2]
    assert set(starts) <= {0, 2}
    assert matrices(rig.out) == rig.unbroken(seeds=2)


@pytest.mark.slurm
def test_a_killed_job_fails_alone_with_its_log_and_is_submitted_again(cli, rig, cluster):
    flags = "run", *rig.flags(seeds=2), "--launcher", "slurm"
    rig.order(die_once=1)
    outcome = cli(*flags)
    assert outcome.status == 1
    status = clbench.status(rig.out)
    assert status.counts == {"done": 1, "failed": 1}
    (failed,) = [run for run in status.runs if run.state == "failed"]
    assert "ended as FAILED with no result" in failed.detail
    assert str(failed.log) in outcome.err
    assert status.render().count(str(failed.log)) == 1
    assert "Killed" in failed.log.read_text(encoding="utf-8")

    assert cli(*flags).status == 0
    assert len(cluster()) == 3
    assert rig.learned() == [0, 0, 1, 1, 2, 2]


@pytest.mark.slurm
def test_an_interrupted_wait_leaves_its_jobs_and_a_cancelled_job_shows(rig, cluster):
    flags = "--launcher", "slurm", "--slurm", "partition=closed"
    command = rig.start("run", *rig.flags(), *flags)
    until(lambda: "Submitted" in command.err)
    command.signal_group(signal.SIGINT)
    assert command.wait() == 130
    assert clbench.status(rig.out).counts == {"queued": 1}
    slurm("scancel", *cluster())
    (run,) = clbench.status(rig.out).runs
    assert (run.state, "CANCELLED" in run.detail) == ("failed", True)


@pytest.mark.slurm
def test_a_job_over_the_partitions_limit_says_so(rig, cluster):
    command = rig.start("run", *rig.flags(), "--launcher", "slurm", "--slurm", "partition=short")
    until(lambda: "scancel" in command.err)
    (job,) = cluster()
    (run,) = clbench.status(rig.out).runs
    for text in (command.err, run.detail):
        assert "(PartitionTimeLimit). Slurm will not start it" in text
        assert f"`scancel {job}`" in text


@pytest.mark.slurm
def test_a_time_limit_that_sees_no_new_task_ends_the_job(rig, cluster):
    rig.order(pause=1)
    options = {"launcher": "slurm", "slurm": "time=5", "jobs": 10**9}
    rig.run(**options, detach=True)
    for lives in (1, 2):  # the first finishes a task
        until(lambda lives=lives: len(rig.paused()) == lives)
        slurm("scancel", "--signal=USR2", *cluster())
    until(lambda: not slurm("squeue", "-h", "-t", "running,completing"))
    assert slurm("squeue", "-h", "-t", "all", "-j", *cluster(), "-o", "%T") == ["FAILED"]
    (run,) = clbench.status(rig.out).runs
    assert "task 1: no task finished within the time limit of 5 min" in run.detail
    assert rig.files("checkpoint.safetensors")


@pytest.mark.slurm
def test_the_shell_and_an_outer_job_do_not_change_the_request(rig, cluster, monkeypatch):
    shell = {"JOB_NAME": "mine", "PARTITION": "closed", "TIMELIMIT": "7", "ACCOUNT": "lab"}
    for name, value in shell.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    for name in ("SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID"):
        monkeypatch.setenv(name, "987")
    flags = ["partition=main", "gres=gpu:1", "cpus-per-gpu=2"]
    rig.order(pause=0)
    for _ in range(2):
        rig.run(launcher="slurm", slurm=flags, device="cpu", threads=2, detach=True)
    (job,) = cluster()
    assert slurm("squeue", "-h", "-j", job, "-o", "%P %l %a %C") == ["main", "4:00:00", "lab", "2"]
    (process,) = until(rig.paused)
    assert "SLURM_ARRAY_JOB_ID" not in psutil.Process(process).environ()
    assert clbench.status(rig.out).counts == {"running": 1}


@pytest.mark.slurm
@pytest.mark.parametrize(
    ("jobs", "turns"),
    [(1, [None, 0, 1, 2]), (6, [None, 0, 0, 1]), (10**9, [None] * 4)],
)
def test_jobs_holds_across_arrays_and_commands(rig, cluster, jobs, turns):
    for seeds in (2, 9):  # arrays of 2, then of 3, 3 and 1
        rig.run(seeds=seeds, jobs=jobs, launcher="slurm", slurm="partition=closed", detach=True)
    arrays = sorted({job.partition("_")[0] for job in cluster()}, key=int)
    for array, turn in zip(arrays, turns, strict=True):
        (dependency,) = slurm("squeue", "-h", "-j", array, "-o", "%E")
        expected = "(null)" if turn is None else f"afterany:{arrays[turn]}_*(unfulfilled)"
        assert dependency == expected


@pytest.mark.slurm
def test_a_job_runs_at_a_site_that_exports_few_variables(rig, cluster, monkeypatch):
    monkeypatch.setenv("SBATCH_EXPORT", "SLURM_CONF,PYTHONPATH")
    assert len(rig.run(launcher="slurm", tasks=1).results) == 1


@pytest.mark.slurm
def test_slurms_refusal_is_passed_on(cli, rig, cluster):
    outcome = cli("run", *rig.flags(), "--launcher", "slurm", "--slurm", "partition=nowhere")
    assert (outcome.status, "invalid partition" in outcome.err) == (2, True)
    assert clbench.status(rig.out).counts == {"missing": 1}


@pytest.mark.slurm
def test_tuning_on_slurm_chooses_as_it_does_locally(rig, cluster):
    options = {"methods": [rig.method], "tasks": 1, "threads": 1, "grid": {"lr": [1e30, 0.01]}}
    there = clbench.tune(**options, out=rig.out, launcher="slurm")
    assert len(cluster()) == 2
    assert "diverged" in there.trials[0].error
    assert there.trials == clbench.tune(**options, out=rig.out / "here", isolate=True).trials
