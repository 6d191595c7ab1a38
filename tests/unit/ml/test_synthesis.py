import json
import shutil

import numpy as np
import pytest
from PIL import Image

from fewrnet import FewrnetError
from fewrnet.ml.assets import packages
from fewrnet.ml.assets.store import FALLBACK_CATEGORIES, AssetStore
from fewrnet.ml.assets.user_pages import import_pages
from fewrnet.ml.random_source import RandomSource
from fewrnet.ml.synthesis import content, marks, stamps
from fewrnet.ml.synthesis.composition import compose_scene
from fewrnet.ml.synthesis.degradation import Degradation, sample_dither_matrix
from fewrnet.ml.synthesis.layers import Viewport
from fewrnet.ml.synthesis.overlay import SceneContext

VIEWPORT = Viewport(0, 0, 1, 200)


def create_context(assets, seed):
    return SceneContext(200, 200, (255, 255, 255), assets, RandomSource(seed))


def test_material_without_optional_categories_composes_every_sample_type(material, tmp_path):
    old_assets = AssetStore(tmp_path)
    shutil.copytree(material.directory, old_assets.directory, ignore=shutil.ignore_patterns(*FALLBACK_CATEGORIES))
    for generator in [*marks.MARK_GENERATOR_WEIGHTS, *(entry[0] for entry in content.GENERATOR_PROBABILITIES)]:
        assert generator(create_context(old_assets, 0))
    assert all(compose_scene(old_assets, RandomSource(seed), None, 200**2, 200).marks == [] for seed in range(10))


def test_content_under_stamp_overlaps_stamp(material):
    overlap_count = 0
    for seed in range(12):
        context = create_context(material, seed)
        stamp = stamps.create_address_stamps(context)[0]
        overlays = content.create_content_under_stamp(stamp, context)
        coverages = [overlay.render(VIEWPORT)[0] for overlay in overlays if overlay.color != context.background_color]
        overlap_count += any((coverage * stamp.render(VIEWPORT)[0]).max() > 0.01 for coverage in coverages)
    assert overlap_count >= 5


@pytest.mark.parametrize("seed", range(8))
def test_dithering_is_bilevel_and_preserves_tone_order(seed):
    degradation = Degradation(threshold=0.6, dither_matrix=sample_dither_matrix(RandomSource(seed)))
    images = [degradation.simulate_encoding(np.full((3, 600, 600), level), True) for level in (0, 0.5, 0.8, 1)]
    assert np.isin(images, (0, 1)).all()
    assert 0 == images[0].mean() < images[1].mean() < images[2].mean() < images[3].mean() == 1


def test_import_pages_holds_out_whole_subdirectories_and_is_idempotent(tmp_path):
    names = {packages.get_split(f"source{index}"): f"source{index}" for index in range(50)}
    relative_paths = [f"{name}/{page}" for name in names.values() for page in ("a.png", "nested/b.png")]
    for level, relative_path in enumerate([*relative_paths, ".hidden/a.png"]):
        (path := tmp_path / "pages" / relative_path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (80, 90), level).save(path)
    Image.new("L", (8, 8)).save(tmp_path / "pages/icon.png")
    for _ in range(2):
        import_pages(tmp_path / "material", tmp_path / "pages")
    for index, split in enumerate(names):
        pages = AssetStore(tmp_path / "material", split).read_category("scan")
        assert sorted(page.max() for page in pages) == [2 * index, 2 * index + 1]


def test_import_pages_rejects_directory_without_pages(tmp_path):
    with pytest.raises(FewrnetError, match="image or PDF files") as error_info:
        import_pages(tmp_path, tmp_path / "absent")
    assert error_info.value.path == tmp_path / "absent"


def test_dim_scan_is_not_treated_as_dark_page(material, tmp_path):
    assets = AssetStore(tmp_path)
    shutil.copytree(material.directory, assets.directory)
    page = np.full((400, 400), 100, np.uint8)
    page[::24] = 10
    assets.write_asset("scan", "dim", Image.fromarray(page))
    scenes = [compose_scene(assets, RandomSource(seed), None, 200**2, 200) for seed in range(16)]
    assert {scene.context.is_dark for scene in scenes if scene.page.pixels.shape == page.shape} == {False}


def test_package_versions_are_recorded(tmp_path):
    (tmp_path / "context").mkdir()
    (tmp_path / "context" / packages.VERSION_FILE_NAME).write_text("1:2.3-4")
    packages.write_versions(tmp_path, tmp_path / "versions.json")
    versions = json.loads((tmp_path / "versions.json").read_text())["packages"]
    assert (versions["context"], versions["yosys-doc"]) == ("1:2.3-4", None)
