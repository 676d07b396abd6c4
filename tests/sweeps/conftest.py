import sys

import pytest

from sweeps.rig import Rig


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    rig = Rig(tmp_path)
    yield rig
    rig.close()
