"""`fewrnet experiments`: trains and evaluates every row of the paper's tables. A rerun skips finished work."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from rich.console import Console

from fewrnet.atomic_write import write_atomically
from fewrnet.errors import SetupError, UsageError
from fewrnet.ml.datasets.benchmark import DatasetConfig, write_dataset
from fewrnet.ml.datasets.splits import compute_fingerprint, list_test_records, split_dataset
from fewrnet.ml.devices import select_device
from fewrnet.ml.evaluation.methods import NO_REMOVAL, load_method
from fewrnet.ml.evaluation.reporting import format_table
from fewrnet.ml.evaluation.scoring import EvaluationConfig, Scores, evaluate_methods
from fewrnet.ml.models.presets import PRESETS
from fewrnet.ml.training.loop import WEIGHTS_FILENAME, Schedule, TrainingConfig, run_training
from fewrnet.ml.training.objectives import LAMBDA_H
from fewrnet.ml.training.trainers import Hyperparameters

RESULTS_VERSION = 2
CLWD_NAME = "clwd"


@dataclass(frozen=True)
class Scale:
    """The dataset size and training settings of every row. Field names are stored in `results.json`."""

    train: int
    test: int
    size: int
    batch: int
    steps: int
    learning_rate: float
    width: float


REDUCED_SCALE = Scale(train=2000, test=200, size=64, batch=4, steps=2000, learning_rate=1e-3, width=0.25)
SCALES = {
    "full": {  # Section 4.1, with its 100 epochs as steps.
        "text": Scale(train=2000, test=200, size=512, batch=2, steps=100_000, learning_rate=1e-4, width=1),
        "photos": Scale(train=60_000, test=10_000, size=256, batch=4, steps=1_500_000, learning_rate=2e-4, width=1),
    },
    "reduced": {"text": REDUCED_SCALE, "photos": REDUCED_SCALE},
}


@dataclass(frozen=True)
class Experiment:
    """One training run, which is one row of a table."""

    preset: str
    dataset_name: str = "text"
    penalty: float = LAMBDA_H
    seed: int = 0

    @property
    def name(self) -> str:
        """The name of the run's directory, and its key in `results.json`."""
        return f"{self.dataset_name}-{self.preset}-penalty{self.penalty:g}-seed{self.seed}"


PAPER_EXPERIMENT = Experiment("paper")
COMPARED_PRESETS = {"UNet": "unet", "SplitNet": "splitnet", "WDNet": "wdnet", "FE-WRNet": "paper"}
TEXT_TABLES = {
    "Table 1: the high-frequency penalty": {
        f"λ_H = {value}": Experiment("paper", penalty=value) for value in (1, 2, 4)
    },
    "Table 2: the FWCM": {"Only space": Experiment("spatial"), "FWCM": PAPER_EXPERIMENT},
    "Table 3, and the OCR test: the baselines": {
        **{label: Experiment(preset) for label, preset in COMPARED_PRESETS.items()},
        "FE-WRNet, second seed": replace(PAPER_EXPERIMENT, seed=1),
        "The laptop preset": Experiment("laptop"),
    },
}


@dataclass(frozen=True)
class ExperimentsConfig:
    """The arguments of `fewrnet experiments`."""

    directory: Path
    scales: dict[str, Scale]  # For "text" and "photos". CLWD uses that of "photos".
    material_directory: Path
    device: str | None = None
    clwd_directory: Path | None = None

    @property
    def tables(self) -> dict[str, dict[str, Experiment]]:
        """The rows of each table, by title and label."""
        title, name = ("Table 4: CLWD", CLWD_NAME) if self.clwd_directory else ("In place of Table 4: photos", "photos")
        return TEXT_TABLES | {title: {label: Experiment(preset, name) for label, preset in COMPARED_PRESETS.items()}}

    def get_scale(self, dataset_name: str) -> Scale:
        """Return the scale of the experiments on `dataset_name`."""
        return self.scales["text" if dataset_name == "text" else "photos"]

    def get_dataset_directory(self, dataset_name: str) -> Path:
        """Return the directory of `dataset_name`."""
        return (
            self.clwd_directory if dataset_name == CLWD_NAME and self.clwd_directory else self.directory / dataset_name
        )


def run_experiments(config: ExperimentsConfig, console: Console) -> str:
    """Run the unfinished experiments, and write `results.json` and `tables.md` to `config.directory`.

    Returns:
        The tables, in Markdown.

    Raises:
        UsageError: The directory has results for other scales or another CLWD directory.
        SetupError: The stored results have a newer format version.
    """
    results = _load_results(config)
    _write_results(results, config.directory)
    scores: dict[str, Scores] = results["scores"]
    experiments = dict.fromkeys(experiment for rows in config.tables.values() for experiment in rows.values())
    for name in dict.fromkeys(experiment.dataset_name for experiment in experiments):
        if not config.get_dataset_directory(name).exists():
            scale = config.get_scale(name)
            write_dataset(
                config.get_dataset_directory(name),
                DatasetConfig(
                    config.material_directory, scale.train, scale.test, scale.size, use_photos=name == "photos"
                ),
            )
    for experiment in experiments:
        if experiment.name not in scores:
            console.print(experiment.name, highlight=False)
            run_training(_create_training_config(config, experiment, results["version"]), console)
            scores |= _evaluate_experiment(config, experiment, experiment.dataset_name not in scores, console)
            _write_results(results, config.directory)
    sections = []
    for title, rows in config.tables.items():
        input_row = NO_REMOVAL.name.capitalize(), scores[next(iter(rows.values())).dataset_name]
        method_rows = [(label, scores[experiment.name]) for label, experiment in rows.items()]
        sections += [f"## {title}", format_table([input_row, *method_rows])]
    write_atomically(config.directory / "tables.md", (text := "\n\n".join(sections) + "\n").encode())
    return text


def _load_results(config: ExperimentsConfig) -> dict[str, Any]:
    """Return the stored results if they match `config`, or empty results if there are none."""
    path, scales = config.directory / "results.json", {name: asdict(scale) for name, scale in config.scales.items()}
    results: dict[str, Any] = {"version": RESULTS_VERSION, "scales": scales, "scores": {}}
    if path.exists():
        results = json.loads(path.read_bytes())
    if results["version"] > RESULTS_VERSION:
        raise SetupError(
            f"version {results['version']} needs a newer fewrnet; expected at most {RESULTS_VERSION}", path
        )
    if results["scales"] != scales:
        raise UsageError(
            "has results at another scale; give the same --scale and --steps, or another directory", config.directory
        )
    if config.clwd_directory:
        split = split_dataset(config.clwd_directory)
        fingerprint = compute_fingerprint(record.path for record in split.train + split.test)
        if results.setdefault("clwd_fingerprint", fingerprint) != fingerprint:
            raise UsageError(
                f"has results for other CLWD images than those in {config.clwd_directory}", config.directory
            )
    return results


def _write_results(results: dict[str, Any], directory: Path) -> None:
    write_atomically(directory / "results.json", json.dumps(results, indent=1).encode())


def _create_training_config(config: ExperimentsConfig, experiment: Experiment, results_version: int) -> TrainingConfig:
    preset = replace(PRESETS[experiment.preset], stamp_levels=())  # Evaluation runs only the general restorer.
    scale = config.get_scale(experiment.dataset_name)
    if results_version == 1:  # Its finished rows added their skips, and all rows of a table must be comparable.
        preset = replace(preset, concatenates_skips=False)
    # The laptop preset costs no more than the others at a quarter of their width, and has its own optimizers.
    learning_rate = None if preset.view else scale.learning_rate
    return TrainingConfig(
        config.directory / "runs" / experiment.name,
        config.material_directory,
        preset.scale_network(1 if preset.view else scale.width, min(scale.size, preset.view or scale.size)),
        Schedule(float("inf"), scale.steps),
        dataset_directory=config.get_dataset_directory(experiment.dataset_name),
        hyperparameters=Hyperparameters(scale.batch, scale.size, learning_rate, experiment.penalty),
        seed=experiment.seed,
        device=config.device,
        validation_batch_count=6,
    )


def _evaluate_experiment(
    config: ExperimentsConfig, experiment: Experiment, include_input: bool, console: Console
) -> dict[str, Scores]:
    name, scale = experiment.dataset_name, config.get_scale(experiment.dataset_name)
    evaluation = EvaluationConfig(select_device(config.device), scale.size if name == CLWD_NAME else None)
    if name != "text":
        evaluation = replace(evaluation, languages=None)
    weights_path = config.directory / "runs" / experiment.name / WEIGHTS_FILENAME
    methods = {experiment.name: load_method(weights_path, evaluation.device)} | (
        {name: NO_REMOVAL} if include_input else {}
    )
    records = list_test_records(config.get_dataset_directory(name))[: scale.test]
    return dict(zip(methods, evaluate_methods(records, list(methods.values()), evaluation, console), strict=True))
