"""The random streams of a run, each of which depends only on the seed and its own name."""

import random
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch


def seed_stream(seed: int, stream: str) -> None:
    """Seed every generator that a method might use, whatever was drawn before."""
    entropy = np.random.SeedSequence([seed, zlib.crc32(stream.encode())])
    derived = int(entropy.generate_state(1)[0])
    torch.manual_seed(derived)
    np.random.seed(derived)
    random.seed(derived)


@contextmanager
def forked(gpus: Sequence[torch.device] = ()) -> Iterator[None]:
    """Afterwards, every generator is as it was before."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draws on the CPU that follow `seed`, and leave the caller's streams alone."""
    with forked():
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed)
        random.seed(seed)
        yield
