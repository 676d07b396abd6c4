"""The feature cache by itself, with a trunk that only counts what it is asked for."""

import numpy as np
import pytest
import torch

from clbench.storage import features
from clbench.storage.features import FeatureCache

IMAGES = [*np.random.RandomState(0).randint(256, size=(10, 2, 2, 1), dtype=np.uint8)]
ROWS = torch.tensor(np.stack(IMAGES)).flatten(1).float()
KEY = {"weights": "a"}


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(features, "ROWS_A_CHUNK", 4)


def extracted(folder, places=range(10), key=KEY, most=10):
    """How many images a new process extracts. The rows that it gets must be right."""
    asked = []

    def extract(images, missing):
        asked.extend(images)
        if len(asked) > most:
            raise KeyboardInterrupt
        return torch.tensor(np.stack(images)).flatten(1).float()

    rows = FeatureCache(folder, key).rows([IMAGES[place] for place in places], extract)
    assert torch.equal(rows, ROWS[[*places]])
    return len(asked)


def chunks(folder):
    return sorted(folder.rglob("*.safetensors"))


def test_each_image_is_extracted_once_in_any_order_and_company(tmp_path):
    assert extracted(tmp_path, [3, 1, 3, 7]) == 3
    assert extracted(tmp_path) == 7
    assert extracted(tmp_path, [9, 0, 1]) == 0
    assert extracted(tmp_path, key={"weights": "b"}) == 10


def test_an_interrupted_fill_goes_on_to_the_same_chunks(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        extracted(tmp_path / "broken", most=6)
    assert extracted(tmp_path / "broken") == 6
    extracted(tmp_path / "whole")
    broken, whole = ([path.name for path in chunks(tmp_path / n)] for n in ("broken", "whole"))
    assert broken == whole


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-5],
        lambda content: content[:-1] + bytes([content[-1] ^ 1]),
        lambda content: content[:-150] + bytes([content[-150] ^ 1]) + content[-149:],
        lambda content: content[:20] + b"\xff" * 10 + content[30:],
    ],
)
def test_a_damaged_chunk_is_extracted_again(tmp_path, caplog, damage):
    extracted(tmp_path, range(8))
    path = chunks(tmp_path)[0]
    path.write_bytes(damage(path.read_bytes()))
    assert extracted(tmp_path, range(8)) == 4
    assert "will be extracted again" in caplog.text
    assert extracted(tmp_path, range(8)) == 0


def test_another_keys_chunk_and_stray_files_are_not_used(tmp_path):
    extracted(tmp_path, key={"weights": "b"})
    own = FeatureCache(tmp_path, KEY).folder
    chunks(tmp_path)[0].parent.rename(own)
    (own / "notes.safetensors").write_text("mine")
    assert extracted(tmp_path) == 10
    assert (own / "notes.safetensors").read_text() == "mine"
