"""What format 1 stored must open in every later version. Never regenerate `format1/`.

It holds seeds 0 and 1 of OPTIONS: the first finished, and the second stopped after one task.
`format1_kept/` has a model of `wsn` on `small_cnn`, and a config file that `tune` wrote.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch

import clbench
from clbench import option
from clbench.storage import checkpoint
from clbench.storage.runs import read_unfinished
from clbench_methods.wsn import Wsn

OPTIONS = {"methods": "wsn", "seeds": 2, "tasks": 2, "set": {"epochs": 2}, "device": "cpu"}
KEPT = Path(__file__).with_name("format1_kept")
IDENTITY = "54897423d4916556"


@pytest.fixture
def out(tmp_path):
    clbench.prepare("digits")  # a dry run prepares nothing, and would not know the fingerprint
    return shutil.copytree(Path(__file__).with_name("format1"), tmp_path / "out")


@pytest.fixture(params=["as stored", "with a new option"])
def options(request, monkeypatch, out):
    class Grown(Wsn.Options):
        novelty: float = option(0.0, "An option that format 1 never saw.")

    if request.param == "with a new option":
        monkeypatch.setattr(Wsn, "Options", Grown)
    return OPTIONS | {"out": out}


def test_the_result_loads_whole_and_keeps_its_identity(out, options):
    (result,) = clbench.run(**options, dry_run=True).results
    stored = json.loads(next(out.rglob("result.json")).read_text())
    assert result.identity == IDENTITY
    loaded = result.model_dump(mode="json")
    assert loaded["traits"].pop("independent") is False
    assert [curve.pop("terms") for curve in loaded["curves"]] == [{}, {}]
    assert {key: loaded[key] for key in stored} == stored


def test_the_leaderboard_names_the_hardware_as_it_was_stored(out):
    assert list(clbench.report(out).leaderboard.hardware) == ["AMD EPYC, AVX512, 2 threads"]


def test_the_checkpoint_continues(out, options):
    saved = checkpoint.load(next(out.rglob("checkpoint.safetensors")), "cpu")
    trained = set()

    def callback(run, event):
        if event["kind"] == "epoch":
            trained.add((run.seed, event["task"]))

    _, continued = clbench.run(**options, callback=callback).results
    assert trained == {(1, 1)}
    assert [continued.accuracy[0]] == json.loads(saved["history"])["accuracy"]
    assert continued.accuracy[1][0] == continued.accuracy[0][0] > 90


def test_a_newer_result_is_refused_and_left_alone(out):
    path = next(out.rglob("result.json"))
    path.write_text(newer := path.read_text().replace('"format": 1', '"format": 99'))
    with pytest.raises(clbench.UsageError, match="newer clbench"):
        clbench.run(**OPTIONS, out=out)
    assert path.read_text() == newer


def test_the_model_predicts_as_it_did_and_says_how_to_free_it_of_the_batch(caplog):
    model = clbench.load_model(KEPT)
    images = (torch.arange(3 * 64) * 37 % 256).to(torch.uint8).view(3, 1, 8, 8)
    then = torch.tensor([[-1.5131, 2.0419], [0.2062, -0.5218], [0.8288, -0.9840]])
    torch.testing.assert_close(model.predict(images, 1), then, atol=1e-3, rtol=0)
    assert model.class_names == [("0", "1"), ("2", "3")]
    assert "repeat its run with --keep-model" in caplog.text
    with pytest.raises(clbench.UsageError, match="large batches of mixed classes"):
        model.predict(images[:1], 1)


def test_the_config_file_asks_for_the_same_runs(tmp_path):
    report = clbench.run(config=KEPT / "tuned-digits.toml", seeds=1, tasks=1, out=tmp_path)
    assert {
        (run.method, run.dataset, run.settings["epochs"], run.settings["lr"])
        for run in report.results
    } == {("wsn", "digits", 2, 0.01), ("gpm", "digits", 2, 0.01)}


def test_independent_runs_from_before_their_trait_are_still_the_base_of_forward_transfer(out):
    path = next(out.rglob("result.json"))
    alone = json.loads(path.read_text()) | {"method": "independent", "accuracy": [[50], [50, 50]]}
    (out / "runs" / "copy").mkdir()
    (out / "runs" / "copy" / "result.json").write_text(json.dumps(alone))
    rows = clbench.report(out).leaderboard.set_index("method")
    assert rows.fwt_mean["wsn"] == json.loads(path.read_text())["accuracy"][1][1] - 50


def test_a_slurm_job_is_still_found_in_its_mark(out):
    path = next(out.rglob("unfinished.json"))
    job = {"array": "clbench-0123456789", "index": 3}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"ticket": job}))
    assert read_unfinished(path).array_task.model_dump() == job
