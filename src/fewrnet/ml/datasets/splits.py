"""The training and test records of a dataset, including one that has no `test` directory."""

import hashlib
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from fewrnet.ml.datasets.pairs import Record, list_records
from fewrnet.paths import translate_read_errors

logger = logging.getLogger(__name__)

HELD_OUT_FRACTION = 0.1


class DatasetSplit(NamedTuple):
    """Training and test records. They are disjoint, unless the dataset has a single pair."""

    train: list[Record]
    test: list[Record]


def split_dataset(root: Path) -> DatasetSplit:
    """List the records of `root`, and hold some out for testing if it has no `test` directory.

    About a tenth of the pairs, and at least one, are held out. A hash of the file stem selects them, so every command
    selects the same ones.

    Raises:
        FewrnetError: The dataset is invalid; see `list_records`.
    """
    records = list_records(root, "train")
    if (root / "test").is_dir():
        return DatasetSplit(records, list_records(root, "test"))
    if len(records) == 1:
        logger.warning("%s has only one pair, so its metrics are measured on the training data", root)
        return DatasetSplit(records, records)
    ranked = sorted(records, key=_hash_stem)
    held_out_count = sum(_hash_stem(record) < HELD_OUT_FRACTION for record in records)
    held_out = set(ranked[: min(max(held_out_count, 1), len(records) - 1)])
    logger.info("%s has no test directory; holding out %d of %d pairs", root, len(held_out), len(records))
    return DatasetSplit(
        [record for record in records if record not in held_out], [record for record in records if record in held_out]
    )


def list_test_records(root: Path, include_training: bool = False) -> list[Record]:
    """List the `test` directory of `root`. Without one, list the held-out pairs, or all if `include_training`."""
    if (root / "test").is_dir():
        return list_records(root, "test")
    return list_records(root, "train") if include_training else split_dataset(root).test


def _hash_stem(record: Record) -> float:
    """Return a number in [0, 1) that depends only on the record's file stem."""
    digest = hashlib.sha256(record.path.stem.encode(errors="surrogateescape")).digest()
    return int.from_bytes(digest[:4]) / 2**32


def compute_fingerprint(paths: Iterable[Path]) -> str:
    """Hash the contents of `paths` in order. The result does not change if the files are moved."""
    digest = hashlib.sha256()
    for path in paths:
        with translate_read_errors(path), path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]
