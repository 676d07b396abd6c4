"""Turning a task's images into a frozen trunk's features, through the cache."""

import time
from collections.abc import Callable
from functools import cached_property, partial
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clbench.api.backbone import Backbone, digest
from clbench.api.network import Network
from clbench.core.errors import UsageError
from clbench.core.results import Event
from clbench.data.benchmark import TaskData
from clbench.kernels.packing import pack_weights
from clbench.kit.transformer import Transformer
from clbench.planning import registry
from clbench.planning.jobs import Job
from clbench.planning.setups import BACKBONE, section
from clbench.storage.features import FeatureCache, Image

_BATCHES = {"cpu": 8, "cuda": 64}  # a small one stays in the processor's cache
_WITHOUT_EFFECT = {*Backbone.Options.model_fields, "crop_area"}  # on a frozen trunk's features


class Extraction:
    def __init__(self, encoder: Network, job: Job, listen: Callable[[Event], None]) -> None:
        self.encoder, self.job, self.spec, self.listen = encoder, job, job.spec, listen
        self.seconds = 0.0
        self._images = 0
        self._caches: dict[str, FeatureCache] = {}

    def features(self, data: TaskData, task_id: int) -> list[Tensor]:
        """For each split, a row for each image."""
        images = [image for split in data for image in split.pixels]
        rows = self._cache_of(task_id).rows(images, partial(self._extract, task_id))
        parts = rows.split([len(split.labels) for split in data])
        # Copies, so that the training rows give no way to the test rows.
        return [part.to(self.encoder.device, copy=True) for part in parts]

    def _cache_of(self, task_id: int) -> FeatureCache:
        row = self.encoder.row(task_id)
        mean, std = (v[row].flatten().tolist() for v in (self.encoder.mean, self.encoder.std))
        key = self._trunk_key | {"mean": mean, "std": std}
        return self._caches.setdefault(repr(key), FeatureCache(self.job.cache, key))

    @cached_property
    def _trunk_key(self) -> dict[str, Any]:
        options = section(self.spec.overrides, BACKBONE)
        return {
            "backbone": self.spec.backbone,
            "options": {key: value for key, value in options.items() if key not in _WITHOUT_EFFECT},
            "code": registry.source_hash(registry.backbone(self.job.backbone)),
            "timm": version("timm"),  # whose code may change under the same weights
            "weights": digest(self.encoder.trunk.state_dict()),
            "shape": self.encoder.shape,
            "precision": self.spec.precision,
            "device": self.spec.device,
        }

    @cached_property
    def _forward(self) -> Callable[[Tensor, int], Tensor]:
        """A plain transformer's last block need only compute the class token, which saves 7%."""
        try:
            transformer = Transformer(self.encoder)
        except UsageError:
            return self.encoder.features
        if not self.encoder.bf16:
            pack_weights(self.encoder.trunk)
        return lambda x, task_id: transformer.features(transformer.tokens(x, task_id))

    @torch.no_grad()
    def _extract(self, task_id: int, images: list[Image], missing: int) -> Tensor:
        x = torch.tensor(np.stack(images), device=self.encoder.device).permute(0, 3, 1, 2)
        rows, size = [], _BATCHES["cuda" if x.is_cuda else "cpu"]
        for batch in x.split(size):
            started = time.perf_counter()
            # A short batch would round otherwise, and a row then depend on who filled the cache.
            whole = torch.cat([batch, batch[:1].expand(size - len(batch), -1, -1, -1)])
            rows.append(self._forward(whole, task_id)[: len(batch)].cpu())
            self.seconds += time.perf_counter() - started
            self._images += len(batch)
            missing -= len(batch)
            seconds_left = missing * self.seconds / self._images
            self.listen(
                {"kind": "features", "task": task_id, "missing": missing, "seconds": seconds_left}
            )
        return torch.cat(rows)
