"""The commands that rebuild the paper's benchmark and evaluate models on it. They need the `train` extra."""

import json
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from fewrnet.cli.console import create_console, print_message
from fewrnet.cli.extras import require_extra
from fewrnet.cli.train import DEFAULT_MATERIAL_DIRECTORY, Device, MaterialDirectory, Overwrite
from fewrnet.errors import UsageError

SlowMetric = StrEnum("SlowMetric", ["lpips", "ocr"])
ScaleChoice = StrEnum("ScaleChoice", ["reduced", "full"])


def create_dataset(
    directory: Annotated[Path, Argument(help="A new or empty directory.")],
    train: Annotated[int, Option(min=1, help="Training pairs.")] = 2000,
    test: Annotated[int, Option(min=1, help="Test pairs.")] = 200,
    size: Annotated[int, Option(min=32, max=4096, help="The image size in pixels.")] = 512,
    seed: int = 0,
    photos: Annotated[bool, Option("--photos", help="Put the marks on photos, and not on documents.")] = False,
    pages: Annotated[list[Path] | None, Option(metavar="PATH", help="Your images, PDFs or directories.")] = None,
    mark: Annotated[list[Path] | None, Option(metavar="PATH", help="Your marks, or a directory of them.")] = None,
    material: MaterialDirectory = DEFAULT_MATERIAL_DIRECTORY,
) -> None:
    """Write a benchmark by the paper's TextLogo protocol. It is a reconstruction, not the authors' data."""
    if photos and pages:
        raise UsageError("give --photos or --pages, and not both")
    with require_extra("train"):
        from fewrnet.ml.datasets.benchmark import DatasetConfig, write_dataset

    config = DatasetConfig(material.expanduser(), train, test, size, seed, photos, pages or (), mark or ())
    print_message(
        f"{directory}: {train} training and {test} test pairs, fingerprint {write_dataset(directory, config)}"
    )


def evaluate_models(
    data: Annotated[Path, Argument(metavar="DATASET")],
    models: Annotated[list[Path] | None, Argument(help="Models or checkpoints.  [default: the shipped model]")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one line of JSON for each model.")] = False,
    sheet: Annotated[Path | None, Option(metavar="PNG", help="Write a contact sheet of the first results.")] = None,
    size: Annotated[int | None, Option(min=32, max=4096, help="Resize each image to this square size.")] = None,
    limit: Annotated[int | None, Option(min=1, help="The maximum number of images to evaluate.")] = None,
    all_pairs: Annotated[bool, Option("--all-pairs", help="With no test directory, include training pairs.")] = False,
    without: Annotated[list[SlowMetric] | None, Option(help="Skip a slow metric. Repeatable.")] = None,
    languages: Annotated[str, Option(help="Tesseract's languages.")] = "eng+chi_sim",
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Evaluate models on a dataset's test images."""
    with require_extra("train"):
        from fewrnet.ml.datasets.splits import list_test_records
        from fewrnet.ml.devices import select_device
        from fewrnet.ml.evaluation import reporting
        from fewrnet.ml.evaluation.methods import NO_REMOVAL, load_method
        from fewrnet.ml.evaluation.scoring import EvaluationConfig, evaluate_methods
        from fewrnet.paths import check_not_input, get_file_id

    # The shipped model was not trained on the user's pairs, but a given model may have been.
    records, without = list_test_records(data, include_training=all_pairs or not models), without or []
    config = EvaluationConfig(
        select_device(device), size, "lpips" not in without, None if "ocr" in without else languages
    )
    paths: list[Path | None] = [*models] if models else [None]
    methods = [NO_REMOVAL, *(load_method(path, config.device) for path in paths)]
    if sheet:
        input_paths = [*paths, *(path for record in records for path in record.paths)]
        check_not_input({get_file_id(path) for path in input_paths if path}, sheet)
        reporting.write_sheet(
            sheet, list(map(config.load_pair, records[:limit][: reporting.MAX_SHEET_ROWS])), methods, overwrite
        )
    scores = evaluate_methods(records[:limit], methods, config, create_console())
    rows = [(method.name, metrics) for method, metrics in zip(methods, scores, strict=True)]
    lines = (json.dumps({"model": name, "pictures": len(records[:limit])} | metrics) for name, metrics in rows)
    echo("\n".join(lines) if as_json else reporting.format_table(rows))


def reproduce_experiments(
    directory: Annotated[Path, Argument(help="The output directory. Unfinished work in it is resumed.")],
    scale: Annotated[ScaleChoice, Option(help="Full is the paper's, and needs a GPU.")] = ScaleChoice.reduced,
    steps: Annotated[int | None, Option(min=1, help="Train every row for this many steps instead.")] = None,
    clwd: Annotated[Path | None, Option(metavar="DIRECTORY", help="The CLWD dataset, for Table 4.")] = None,
    device: Device = None,
    material: MaterialDirectory = DEFAULT_MATERIAL_DIRECTORY,
) -> None:
    """Rerun the paper's experiments, and print its tables."""
    with require_extra("train"):
        from fewrnet.ml.experiments import SCALES, ExperimentsConfig, run_experiments

    scales = {name: replace(defaults, steps=steps or defaults.steps) for name, defaults in SCALES[scale].items()}
    config = ExperimentsConfig(directory, scales, material.expanduser(), device, clwd)
    echo(run_experiments(config, create_console()), nl=False)
