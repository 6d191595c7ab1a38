from contextlib import closing
from itertools import islice

import numpy as np
import pytest
import torch

from fewrnet.errors import UsageError
from fewrnet.ml.datasets.samples import BatchShape
from fewrnet.ml.datasets.sources import SyntheticSource
from fewrnet.ml.models.factory import build_network
from fewrnet.ml.models.presets import PRESETS
from fewrnet.ml.training import reservoir
from fewrnet.ml.training.detector_trainer import DetectorTrainer
from fewrnet.ml.training.loop import create_fixed_batches
from fewrnet.ml.training.trainers import Hyperparameters

SHAPE = BatchShape(4, 2, 2, 32, 64)
CPU = torch.device("cpu")


def test_replay_batches_match_fresh_layout_and_keep_pages_intact(material):
    (fresh,) = create_fixed_batches(SyntheticSource(material), SHAPE, 1)
    with closing(
        reservoir.generate_replay_batches(SyntheticSource(material), SHAPE, "a", CPU, max_bytes=10**7)
    ) as batches:
        replayed = next(batches)
    assert {key: tuple(value.shape) for key, value in replayed.items()} == {key: fresh[key].shape for key in fresh}
    assert not replayed["view_mask"][4:].any()
    dataset = reservoir.PageChunkDataset(SyntheticSource(material), SHAPE, "a")
    candidate_pages = [
        dataset.create_page(f"{chunk_index} {index} True", True) for chunk_index in range(40) for index in range(2)
    ]
    for index, view in enumerate(replayed["view"][:4].numpy()):
        page = min(candidate_pages, key=lambda page: np.abs(page["view"][0] - view).max())
        assert np.allclose(replayed["marked"][2 * index : 2 * index + 2], page["marked"], rtol=1e-3, atol=1e-4)


def test_replay_limits_uses_per_page(material):
    with closing(reservoir.generate_replay_batches(SyntheticSource(material), SHAPE, "a", CPU, max_bytes=1)) as batches:
        views = [view.numpy().tobytes() for batch in islice(batches, 60) for view in batch["view"][:4]]
    assert len(set(views)) >= 0.8 * len(views) / reservoir.MAX_USES_PER_PAGE


def test_train_step_raises_on_divergence(material):
    trainer = DetectorTrainer(
        build_network(PRESETS["laptop"].scale_network(detector_size=128)), CPU, Hyperparameters(batch_size=2)
    )
    (arrays,) = create_fixed_batches(SyntheticSource(material), trainer.batch_shape, 1)
    with pytest.raises(UsageError, match="diverged"):
        trainer.train_step(arrays | {"clean": arrays["clean"] * np.nan}, 0, 1)
