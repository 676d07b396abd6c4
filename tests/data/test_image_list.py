"""A CSV file of images as a benchmark."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import clbench
from clbench import UsageError
from clbench.planning import registry

NAMES = ["ant", "bee", "c2", "c10", "Émeu"]
QUICK = {"methods": "finetune", "backbone": "mlp", "seeds": 1}


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    listed = []
    for label, name in enumerate(NAMES):
        for index in range(8):
            split = "test" if index < 2 else "train"
            path = Path("photos", split, name, f"{index}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            pixels = np.random.RandomState([label, index]).randint(256, size=(9, 7, 3))
            Image.fromarray(pixels.astype("uint8")).save(path)
            listed.append({"path": path.as_posix(), "label": name, "split": split})
    return listed


def text_of(rows):
    return "\n".join([",".join(rows[0]), *(",".join(row.values()) for row in rows)]) + "\n"


def saved(text, name="list.csv"):
    Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
    return name


def prepared(reference, **options):
    kind = registry.dataset(reference).cls
    benchmark = kind(kind.Options(image_size=16, **options), Path("cache"))
    benchmark.prepare()
    return benchmark


def with_tasks(rows, tasks):
    return [row | {"task": tasks[NAMES.index(row["label"])]} for row in rows]


SAVINGS = {
    "clean": lambda text: text,
    "a byte order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: "sep=;\n" + text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "quotes and spaces": lambda text: re.sub(r"[^,\n]+", r' "\g<0> "', text),
    "capitals": str.upper,
    "backslashes": lambda text: text.replace("/", "\\"),
    "a title and empty rows": lambda text: (
        "My label, list,,\n,,\n" + text.replace("\n", "\n,,\n\n")
    ),
    "other columns": lambda text: text.replace("\n", ",note,,\n"),
    "another order": lambda text: "\n".join([text.split()[0], *text.split()[:0:-1]]),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_however_it_was_saved_it_equals_the_folders(rows, saving):
    listed = prepared(saved(SAVINGS[saving](text_of(rows)), "LIST.CSV"))
    assert listed.fingerprint() == prepared("photos").fingerprint()


def test_with_no_splits_it_equals_a_folder_of_classes(rows):
    train = [{"path": r["path"], "label": r["label"]} for r in rows if r["split"] == "train"]
    assert prepared(saved(text_of(train))).fingerprint() == prepared("photos/train").fingerprint()


def test_tasks_give_the_run_of_the_same_folders_in_that_order(rows):
    file = saved(text_of(with_tasks(rows, ["10", "2.0", "10", "2", "2"])))
    order = {"data.class_order": "bee,c10,Émeu,ant,c2", "data.task_sizes": "3,2"}
    (listed,) = clbench.run(dataset=file, **QUICK).results
    (folders,) = clbench.run(dataset="photos", set=order, **QUICK).results
    assert (listed.dataset, listed.test_sizes) == ("list", [6, 4])
    assert (listed.accuracy, listed.curves) == (folders.accuracy, folders.curves)


def test_named_tasks_come_as_listed_and_other_tasks_are_other_data(rows):
    first = prepared(saved(text_of(with_tasks(rows, ["night", "night", "day", "Day", "day"]))))
    assert [plan.class_names for plan in first.plan(0)] == [("ant", "bee"), ("c2", "c10", "Émeu")]
    fingerprint = first.fingerprint()
    second = prepared(saved(text_of(with_tasks(rows, ["night"] * 3 + ["day"] * 2))))
    assert second.fingerprint() != fingerprint and not second.use_copy(fingerprint)


def test_a_label_can_recur_but_not_in_the_class_scenario(rows):
    labels = {"ant": "small", "bee": "large", "c2": "large", "c10": "small"}
    tasks = with_tasks([row for row in rows if row["label"] in labels], "aabb")
    file = saved(text_of([row | {"label": labels[row["label"]]} for row in tasks]))
    plans = prepared(file).plan(0)
    assert [plan.class_names for plan in plans] == [("large", "small")] * 2
    assert not {*plans[0].classes} & {*plans[1].classes}
    assert clbench.run(dataset=file, scenario="domain", **QUICK).results
    with pytest.raises(UsageError, match="class scenario has no meaning"):
        clbench.run(dataset=file, scenario="class", **QUICK)


def test_an_edited_label_is_imported_again(rows):
    before = prepared(saved(text_of(rows))).fingerprint()
    rows[3]["label"] = "bee"
    assert prepared(saved(text_of(rows))).fingerprint() != before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("path,label", "\npath,kind", "has no column label: its row 2 has path, kind, split"),
        (",split", ",Label", "row 1 of .* has the column label twice"),
        ("ant/3.png", "ant/33.png", "row 5 of list.csv: there is no image .*ant/33.png"),
        ("ant/3.png", "x" * 5000, "row 5 of list.csv: there is no image"),
        ("photos/train/ant/3.png", "list.csv", r"cannot read .*list.csv \(row 5 of list.csv\)"),
        ("ant/3.png,ant", "ant/3.png,", "row 5 of list.csv has no label"),
        ("ant/3.png,ant,train", "ant/3.png,ant", "row 5 of list.csv has no split"),
        ("ant/3.png,ant,train", "ant/3.png,ant,dev", "row 5 .* the split 'dev'"),
        ("ant/3.png,ant", "ant/3.png,ant,red", "row 5 has more cells"),
        ("ant/3.png,ant", "ant/3.png,wasp", r"fewer than 2 images: wasp \(1\)"),
        (",train", ",test", "no row .* has the split train"),
    ],
)
def test_a_fault_is_named_with_its_row(rows, old, new, message):
    with pytest.raises(UsageError, match=message):
        prepared(saved(text_of(rows).replace(old, new)))


def test_other_faults_are_named(rows):
    for content, message in [
        (b"", "is empty"),
        (b"path,label\n", "lists no images"),
        (text_of(rows).encode("cp1252"), "CSV UTF-8"),
        (text_of(with_tasks(rows, "00001")), "task 1 .* has one class"),
    ]:
        with pytest.raises(UsageError, match=message):
            prepared(saved(content))
    with pytest.raises(UsageError, match=r"cannot read .*nowhere\.csv"):
        prepared("nowhere.csv")
    with pytest.raises(UsageError, match=r"takes the place of data\.tasks"):
        clbench.run(dataset=saved(text_of(with_tasks(rows, "00111"))), set="data.tasks=2")


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        (["0.5", "0.25"], ["0.25", "0.5"]),
        (["-15 deg", "-30 deg"], ["-30 deg", "-15 deg"]),
        (["task-10", "Task-2"], ["Task-2", "task-10"]),
        (["Jan 2020", "Feb 2020"], ["Jan 2020", "Feb 2020"]),
    ],
)
def test_tasks_are_sorted_only_by_a_number_that_alone_tells_them_apart(rows, listed, expected):
    file = saved(text_of(with_tasks(rows, [listed[0]] * 2 + [listed[1]] * 3)))
    assert registry.dataset(file).cls.classes.tasks == expected


def test_labels_that_differ_in_case_are_merged_aloud_unless_they_are_letters(rows, caplog):
    rows[3]["label"] = "ANT"
    assert prepared(saved(text_of(rows))).fingerprint() == prepared("photos").fingerprint()
    assert "ant (row 2 of list.csv) and ANT (row 5 of list.csv)" in caplog.text
    with pytest.raises(UsageError, match="differ only in letter case"):
        prepared(saved(text_of(rows).replace(",bee", ",b").replace(",c2", ",B")))
