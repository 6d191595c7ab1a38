import pytest
from PIL import Image

from fewrnet.ml.datasets.splits import compute_fingerprint, list_test_records, split_dataset


def write_pairs(directory, count):
    for part in ("marked", "clean"):
        (directory / part).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            Image.new("L", (2, 2)).save(directory / part / f"{index}.png")


@pytest.mark.parametrize("subdirectory", [".", "train"])
@pytest.mark.parametrize("pair_count", [2, 5, 60])
def test_dataset_without_test_directory_is_split_disjointly(tmp_path, subdirectory, pair_count):
    write_pairs(tmp_path / subdirectory, pair_count)
    train, test = split_dataset(tmp_path)
    assert 1 <= len(test) <= len(train)
    assert len(train + test) == len(set(train + test)) == pair_count
    assert list_test_records(tmp_path) == test
    assert len(list_test_records(tmp_path, include_training=True)) == pair_count


def test_adding_pairs_keeps_training_pairs_out_of_test_split(tmp_path):
    write_pairs(tmp_path, 40)
    earlier_train = split_dataset(tmp_path).train
    write_pairs(tmp_path, 80)
    assert set(earlier_train).isdisjoint(split_dataset(tmp_path).test)


def test_existing_test_directory_is_used_whole(tmp_path):
    write_pairs(tmp_path / "train", 3)
    write_pairs(tmp_path / "test", 2)
    assert list(map(len, split_dataset(tmp_path))) == [3, 2]


def test_single_pair_logs_warning(tmp_path, caplog):
    write_pairs(tmp_path, 1)
    train, test = split_dataset(tmp_path)
    assert train == test
    assert "training data" in caplog.text


def test_fingerprint_depends_on_content_and_not_on_path(tmp_path):
    for name, content in (("a", "1"), ("b", "1"), ("c", "2")):
        (tmp_path / name).write_text(content)
    original, moved, changed = (compute_fingerprint([tmp_path / name]) for name in "abc")
    assert original == moved != changed
