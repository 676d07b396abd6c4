"""Checkpoints, and the models that `--keep-model` keeps."""

import json

import pytest
import torch

import clbench
from clbench.data import from_tensors
from clbench.storage import checkpoint

CPU = torch.device("cpu")


def stripes(count):
    """Four classes, each bright in its own rows."""
    labels = torch.arange(count) % 4
    bright = torch.arange(8)[:, None] // 2 == labels[:, None, None]
    return (torch.randint(100, (count, 8, 8)) + 150 * bright).to(torch.uint8)[:, None], labels


def kept(out, method="wsn", count=200, **options):
    dataset = from_tensors(*stripes(count), class_names=list("abcd"))
    settings = {"epochs": 3, "lr": 0.01, "batch_size": 16} | options.pop("set", {})
    clbench.run(
        methods=method, dataset=dataset, seeds=1, set=settings, keep_model=True, out=out, **options
    )
    return next(out.rglob("model.safetensors"))


def test_a_tree_comes_back_with_its_types_and_memory_order(tmp_path):
    image = torch.rand(2, 3, 4, 4).to(memory_format=torch.channels_last).requires_grad_()
    plain = {3: (1, 2.5, None), "3": ["text", True], (0, 1): {}}
    tensors = [image, image[0, 1], torch.zeros(0, 5), torch.tensor(True), torch.ones(2).bfloat16()]
    checkpoint.save(tmp_path / "tree", {"plain": plain, "tensors": tensors})
    loaded = checkpoint.load(tmp_path / "tree", CPU)
    assert loaded["plain"] == plain
    for before, after in zip(tensors, loaded["tensors"], strict=True):
        torch.testing.assert_close(after, before, rtol=0, atol=0)
    assert loaded["tensors"][0].requires_grad
    assert loaded["tensors"][0].stride() == image.stride()


def test_state_that_cannot_be_saved_is_named(tmp_path):
    with pytest.raises(clbench.RunError, match=r"state\['seen'\]\[0\] is a set"):
        checkpoint.save(tmp_path / "tree", {"state": {"seen": [{1}]}})


def test_what_is_saved_does_not_grow_with_the_data_but_for_a_buffer(tmp_path):
    def size(method, count):
        return checkpoint.megabytes(
            checkpoint.load(kept(tmp_path / f"{method}{count}", method, count), CPU)
        )

    assert size("wsn", 100) == size("wsn", 1000)
    buffered = (
        (1000 - 100) * 0.8 / 2 * (8 * 8 + 8)
    )  # task 0's images and labels, less the test fifth
    assert size("leaf", 1000) - size("leaf", 100) == pytest.approx(buffered / 2**20)


def test_a_kept_model_names_the_classes_of_new_images(tmp_path):
    model = clbench.load_model(kept(tmp_path).parent)
    images, labels = stripes(40)
    assert model.class_names == [("a", "b"), ("c", "d")]
    assert model.classify(images[labels < 2], 0) == list("ab" * 10)
    assert model.classify(images[labels >= 2].numpy(), 1) == list("cd" * 10)


def test_a_kept_model_refuses_what_it_would_get_wrong(tmp_path):
    model = clbench.load_model(kept(tmp_path, backbone="small_cnn"))
    images, _ = stripes(4)
    for arguments, cause in [
        ((images / 255, 0), "uint8"),
        ((images[:, 0], 0), r"\(N, 1, 8, 8\)"),
        ((images, 2), "tasks 0 to 1"),
    ]:
        with pytest.raises(clbench.UsageError, match=cause):
            model.predict(*arguments)


def test_a_model_is_kept_only_on_request_and_retraining_for_it_repeats_the_run(tmp_path):
    options = {"methods": "wsn", "seeds": 1, "tasks": 2, "set": {"epochs": 1}, "out": tmp_path}
    (first,) = clbench.run(**options).results
    folder = next(tmp_path.rglob("seed0"))
    with pytest.raises(clbench.UsageError, match="--keep-model"):
        clbench.load_model(folder)
    (second,) = clbench.run(**options, keep_model=True).results
    assert second.accuracy == first.accuracy
    assert clbench.load_model(folder).class_names == [("0", "1"), ("2", "3")]


def test_a_stored_result_survives_the_training_of_its_model(tmp_path, caplog):
    options = {"methods": "wsn", "seeds": 1, "tasks": 1, "set": {"epochs": 1}, "out": tmp_path}
    clbench.run(**options)
    path = next(tmp_path.rglob("result.json"))
    elsewhere = json.loads(path.read_text()) | {"hardware": "a cluster", "accuracy": [[12.5]]}
    path.write_text(stored := json.dumps(elsewhere))

    clbench.run(**options, keep_model=True)

    assert path.read_text() == stored
    assert {file.name for file in path.parent.iterdir()} == {"result.json", "model.safetensors"}
    assert "of 12.50 on a cluster, stays" in caplog.text


def test_code_that_predicts_otherwise_cannot_load_a_model(tmp_path):
    with pytest.raises(clbench.UsageError, match="logits differ"):
        clbench.load_model(kept(tmp_path, "independent"), method="finetune")
