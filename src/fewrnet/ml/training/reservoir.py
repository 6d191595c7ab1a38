"""A replay buffer for GPU training. A GPU consumes pages faster than the CPU synthesizes them, so pages are reused."""

import logging
import math
import os
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from fewrnet.ml.datasets.samples import BatchShape, Sample, create_page_sample
from fewrnet.ml.datasets.sources import SampleSource
from fewrnet.ml.random_source import RandomSource
from fewrnet.ml.training.losses import Batch

logger = logging.getLogger(__name__)

MIN_USES_PER_PAGE = 4  # On average.
MAX_USES_PER_PAGE = 12  # On average. At this ratio, training blocks until new pages arrive.


@dataclass(frozen=True)
class PageChunkDataset(Dataset[list[Tensor]]):
    """An unbounded dataset whose items are a chunk of marked pages and, if batches have any, one of clean pages.

    Each page is one float16 row, which is cheap to transfer between processes.
    """

    source: SampleSource
    shape: BatchShape
    seed: str

    @property
    def page_counts(self) -> dict[bool, int]:
        """The number of pages in each chunk of an item, by whether they are marked."""
        counts = {True: self.shape.marked_page_count, False: self.shape.clean_page_count}
        return {is_marked: math.ceil(count / MIN_USES_PER_PAGE) for is_marked, count in counts.items() if count}

    def create_page(self, page_seed: str, is_marked: bool) -> Sample:
        """Create the sample that `page_seed` determines."""
        return create_page_sample(self.source, RandomSource(f"{self.seed} {page_seed}"), self.shape, is_marked)

    def __getitem__(self, chunk_index: int) -> list[Tensor]:
        cv2.setNumThreads(1)  # Each worker process has one core.
        chunks = []
        for is_marked, page_count in self.page_counts.items():
            pages = (self.create_page(f"{chunk_index} {index} {is_marked}", is_marked) for index in range(page_count))
            chunks.append(torch.stack([_flatten_page(page) for page in pages]))
        return chunks


def _flatten_page(page: Sample) -> Tensor:
    return torch.cat([torch.from_numpy(array).half().ravel() for arrays in page.values() for array in arrays])


class RingBuffer:
    """The most recent `capacity` pages that have the same array shapes as `example_page`."""

    def __init__(self, example_page: Sample, capacity: int, device: torch.device) -> None:
        self._shapes = {key: np.stack(arrays).shape for key, arrays in example_page.items()}
        self._rows = torch.empty(capacity, len(_flatten_page(example_page)), dtype=torch.float16, device=device)
        self.received_count = 0

    def add(self, rows: Tensor) -> None:
        """Overwrite the oldest pages. The capacity must be a multiple of `len(rows)`."""
        start = self.received_count % len(self._rows)
        self._rows[start : start + len(rows)].copy_(rows, non_blocking=True)
        self.received_count += len(rows)

    def sample(self, page_count: int) -> Batch:
        """Return a float32 batch of pages sampled uniformly, with replacement."""
        indices = torch.randint(min(self.received_count, len(self._rows)), (page_count,), device=self._rows.device)
        fields = torch.split(self._rows[indices], [math.prod(shape) for shape in self._shapes.values()], 1)
        return {
            key: field.float().reshape(-1, *shape[1:])
            for (key, shape), field in zip(self._shapes.items(), fields, strict=True)
        }


def generate_replay_batches(
    source: SampleSource, shape: BatchShape, seed: str, device: torch.device, max_bytes: int
) -> Generator[Batch]:
    """Sample batches from the most recent pages, while worker processes synthesize more.

    Args:
        source: The source of pages.
        shape: The sizes of a batch.
        seed: The seed of the pages. Their order of arrival is not deterministic.
        device: The device that stores the pages.
        max_bytes: The device memory to use. At least one chunk is always stored.
    """
    dataset = PageChunkDataset(source, shape, seed)
    examples = [(dataset.create_page("", is_marked), size) for is_marked, size in dataset.page_counts.items()]
    item_count = max(1, max_bytes // sum(size * _flatten_page(page).nbytes for page, size in examples))
    logger.info("replay buffer: %d marked pages", item_count * dataset.page_counts[True])
    buffers = [RingBuffer(page, item_count * size, device) for page, size in examples]
    marked_buffer, *clean_buffers = buffers
    loader: Iterable[list[Tensor]] = DataLoader(
        dataset,
        batch_size=None,
        sampler=count(),
        num_workers=max(1, (os.cpu_count() or 1) - 1),
        pin_memory=device.type == "cuda",
        in_order=False,
    )
    chunks = iter(loader)
    with ThreadPoolExecutor(1) as prefetch_executor:
        pending_chunks = prefetch_executor.submit(next, chunks)
        for sampled_count in count(shape.marked_page_count, shape.marked_page_count):
            while pending_chunks.done() or sampled_count > MAX_USES_PER_PAGE * marked_buffer.received_count:
                for buffer, rows in zip(buffers, pending_chunks.result(), strict=True):
                    buffer.add(rows)
                pending_chunks = prefetch_executor.submit(next, chunks)
            batch = marked_buffer.sample(shape.marked_page_count)
            for clean_buffer in clean_buffers:
                clean = clean_buffer.sample(shape.clean_page_count)
                batch |= {key: torch.cat([batch[key], tensor]) for key, tensor in clean.items()}
            yield batch
