"""Tables, statistics and figures from stored runs. Nothing here needs torch or a plugin."""

from clbench.reporting.folders import report, write_leaderboard
from clbench.reporting.reports import Report

__all__ = ["Report", "report", "write_leaderboard"]
