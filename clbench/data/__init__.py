"""The public API for benchmarks. Importing it does not import torch."""

from clbench.data.benchmark import Benchmark, Images, TaskData, TaskPlan
from clbench.data.canonical import Copy, OtherDataset, Prepared
from clbench.data.classes import ClassOptions, ClassOrder, ClassSplit
from clbench.data.downloads import Download
from clbench.data.entry import Entry
from clbench.data.memory import from_dataset, from_tensors
from clbench.data.pictures import Example
from clbench.data.source import Source
from clbench.data.split import Normalisation, SplitBenchmark, SplitOptions

__all__ = [
    "Benchmark",
    "ClassOptions",
    "ClassOrder",
    "ClassSplit",
    "Copy",
    "Download",
    "Entry",
    "Example",
    "Images",
    "Normalisation",
    "OtherDataset",
    "Prepared",
    "Source",
    "SplitBenchmark",
    "SplitOptions",
    "TaskData",
    "TaskPlan",
    "from_dataset",
    "from_tensors",
]
