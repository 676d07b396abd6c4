"""Progress of long steps, as log lines that suit a terminal and a job's log alike."""

from time import monotonic

from clbench.core.errors import log

_SECONDS_BETWEEN_LINES = 5


class Ticker:
    """Counts work. Its methods are those that pooch asks of a progress bar."""

    def __init__(self, subject: str, unit: str) -> None:
        self.subject, self.unit = subject, unit
        self.done = self.total = 0
        self._last_line = monotonic()

    def update(self, amount: int = 1) -> None:
        self.done += amount
        if monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = monotonic()
            of_total = f" of {self.total:,}" if self.total else ""
            log.info("%s: %s%s %s", self.subject, f"{self.done:,}", of_total, self.unit)

    def reset(self) -> None:
        self.done = 0

    close = reset
