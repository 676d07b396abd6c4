"""The public API for benchmarks. Importing it does not import torch."""

from clbench.data.benchmark import Benchmark, Images, TaskData

__all__ = ["Benchmark", "Images", "TaskData"]
