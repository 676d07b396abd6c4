import signal
import subprocess
import sys

import pytest

COMMAND = """
import signal, time
from clbench.cli import app, main

class Finalised:
    def __del__(self):
        {in_finaliser}

@app.command()
def wait():
    Finalised()
    time.sleep({seconds})

main()
"""


def waited(in_finaliser, seconds):
    program = COMMAND.format(in_finaliser=in_finaliser, seconds=seconds)
    return subprocess.run([sys.executable, "-c", program, "wait"], capture_output=True, text=True)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_that_lands_in_a_finaliser_still_ends_the_command(number, status):
    outcome = waited(f"signal.raise_signal({number.value})", seconds=30)
    assert (outcome.returncode, outcome.stderr) == (status, "")


def test_a_finalisers_own_error_is_shown_and_ends_nothing():
    outcome = waited("1 / 0", seconds=0.3)
    assert (outcome.returncode, "ZeroDivisionError" in outcome.stderr) == (0, True)
