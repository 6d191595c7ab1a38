"""Files that earlier releases wrote still work. README.md says how each file was made."""

import json
import lzma
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file
from stored_files import DATA_DIRECTORY, MODEL_PATH, run_fewrnet

import fewrnet

DATASET_DIRECTORY = DATA_DIRECTORY / "dataset-1"
BATCH_OPTIONS = "--model", MODEL_PATH, "--kind", "watermark", "--jobs", 1, "--json"
TRAINING_OPTIONS = {
    "checkpoint-1-laptop": ("--preset", "laptop", "--width", 0.25),
    "checkpoint-2-laptop": ("--preset", "laptop", "--width", 0.25),
    "checkpoint-2-paper": ("--preset", "paper", "--width", 0.03125),
}


def read_json(path):
    return json.loads(Path(path).read_bytes())


def read_pixels(path):
    with Image.open(path) as image:
        return np.asarray(image, np.float32)


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def select_stored_fields(actual, stored):
    """Drop the keys that `stored` lacks, at any depth, because a later release may add fields."""
    if isinstance(stored, dict):
        return {key: select_stored_fields(actual[key], value) for key, value in stored.items()}
    if isinstance(stored, list):
        return [select_stored_fields(*pair) for pair in zip(actual, stored, strict=True)]
    return actual


def extract_checkpoint(name, output_path):
    output_path.parent.mkdir(exist_ok=True)
    output_path.write_bytes(lzma.decompress((DATA_DIRECTORY / f"{name}.safetensors.xz").read_bytes()))
    return output_path


def evaluate_on_dataset(model_path):
    """Return the metrics of the stored dataset without removal, and then with the model."""
    options = "--json", "--without", "lpips", "--without", "ocr", "--device", "cpu"
    return parse_json_lines(run_fewrnet("evaluate", DATASET_DIRECTORY, model_path, *options))


@pytest.fixture
def batch_directory(tmp_path, monkeypatch):
    """Copy the stored batch and make it the working directory."""
    monkeypatch.chdir(shutil.copytree(DATA_DIRECTORY / "batch-1", tmp_path / "batch"))


@pytest.mark.usefixtures("batch_directory")
def test_report_1_fields_keep_their_names_and_values():
    stored = read_json(DATA_DIRECTORY / "report-1.json")
    actual = json.loads(run_fewrnet("remove", "input/text.pdf", "-o", "text.clean.pdf", *BATCH_OPTIONS))
    del stored["output_sha256"]  # The output's bytes depend on the version of qpdf.
    (mark,) = stored["marks"]
    mark["box"] = pytest.approx(mark["box"], abs=0.005)  # That release estimated the widths of the standard fonts.
    assert select_stored_fields(actual, stored) == stored
    assert [mark["text"] for mark in actual["marks"]] == ["SPECIMEN"]


@pytest.mark.usefixtures("batch_directory")
def test_rerun_reads_batch_record_1_and_skips_finished_files():
    record = parse_json_lines(Path("output/fewrnet-report.jsonl").read_text())
    stdout = run_fewrnet("remove", "input", "-o", "output", *BATCH_OPTIONS, expected_exit_code=5)
    reports = {Path(report["input"]).name: report for report in parse_json_lines(stdout)}
    assert {name: report["status"] for name, report in reports.items()} == {
        "notes.txt": "skipped",
        "scan.png": "done before",
        "text.pdf": "done before",
        "truncated.png": "failed",
    }
    for name in ("scan.png", "text.pdf"):
        (stored,) = (report for report in record if report["output"] == name)
        expected = stored | {"status": "done before", "output": str(Path("output", name))}
        assert expected["marks"]
        assert select_stored_fields(reports[name], expected) == expected
        assert Path("output", name).read_bytes() == (DATA_DIRECTORY / "batch-1/output" / name).read_bytes()


def test_model_1_removes_watermark():
    marked, clean = (read_pixels(DATA_DIRECTORY / name) for name in ("batch-1/input/scan.png", "clean-page.png"))
    result = fewrnet.Remover(MODEL_PATH, threads=1).clean(marked.astype(np.uint8))
    assert [(mark.kind, mark.method) for mark in result.marks] == [("watermark", "network")]
    assert np.abs(result.image - clean).mean() < 0.4 * np.abs(marked - clean).mean()


@pytest.mark.parametrize("name", TRAINING_OPTIONS)
def test_checkpoint_resumes_with_each_parameters_optimizer_state(tmp_path, name):
    """The stored first moments dwarf any gradient, so each parameter must move against its own moment."""
    state_path = extract_checkpoint(name, tmp_path / "state.safetensors")
    stored = {key: tensor.copy() for key, tensor in load_file(state_path).items()}
    run_fewrnet(
        *("train", tmp_path, *TRAINING_OPTIONS[name], "--size", 64, "--steps", 2, "--batch", 1),
        *("--data", DATASET_DIRECTORY, "--validation-batches", 1, "--device", "cpu"),
    )
    (log_entry,) = parse_json_lines((tmp_path / "log.jsonl").read_text())
    assert log_entry["step"] == 2
    assert log_entry["minutes"] >= 2

    resumed = list(load_file(state_path).values())
    for parameter_name, moment_name in read_json(DATA_DIRECTORY / f"{name}.json")["first_moments"].items():
        # The parameter is found by its value, because a later format version may rename it.
        parameter, moment = stored[parameter_name], stored[moment_name].ravel()
        candidates = (tensor for tensor in resumed if tensor.shape == parameter.shape)
        update = min(candidates, key=lambda tensor: np.abs(tensor.flat[:64] - parameter.flat[:64]).max()) - parameter
        if moment_name.endswith("momentum_buffer"):  # Muon stores its state channels-last.
            update = np.moveaxis(update, 1, -1)
        assert np.abs(update).max() < 1e-3, parameter_name
        assert -update.ravel() @ moment > 0.4 * np.linalg.norm(update) * np.linalg.norm(moment), parameter_name


@pytest.mark.parametrize("name", ["checkpoint-2-laptop", "checkpoint-2-paper"])
def test_checkpoint_2_evaluates_to_recorded_metrics(tmp_path, name):
    _, metrics = evaluate_on_dataset(extract_checkpoint(name, tmp_path / "state.safetensors"))
    expected = read_json(DATA_DIRECTORY / f"{name}.json")["metrics"]
    assert select_stored_fields(metrics, expected) == pytest.approx(expected, rel=1e-3)


def test_checkpoint_1_exports_with_recorded_predictions(tmp_path):
    name = "checkpoint-1-laptop"
    run_fewrnet("export", extract_checkpoint(name, tmp_path / "state.safetensors"), "-o", tmp_path / "model.onnx")
    import onnxruntime  # After fewrnet, which disables its telemetry before the first import.
    import torch

    from fewrnet.ml.export.export import ExportWrapper, read_network

    shapes = {"view": (1, 3, 64, 96), "image": (1, 3, 32, 48), "context": (1, 24, 16, 24)}
    inputs = {
        input_name: (0.75 + 0.25 * np.sin(np.arange(np.prod(shape)) / 7)).astype(np.float32).reshape(shape)
        for input_name, shape in shapes.items()
    } | {"box": np.float32([[0.1, 0.2, 0.9, 0.5]])}
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    # The 8-bit ranges depend on the current synthetic samples, so the model's stored weights run in torch instead.
    network = ExportWrapper(read_network(tmp_path / "model.onnx")[0]).eval()
    output_names = [node.name for node in session.get_outputs()]
    outputs = dict(zip(output_names, network(*map(torch.from_numpy, inputs.values())), strict=True))
    for output_name, expected in read_json(DATA_DIRECTORY / f"{name}.json")["predictions"].items():
        output = outputs[output_name].detach().numpy()
        samples = output.ravel()[np.linspace(0, output.size - 1, len(expected["values"])).astype(int)]
        assert list(output.shape) == list(session.run([output_name], inputs)[0].shape) == expected["shape"]
        assert samples.tolist() == pytest.approx(expected["values"], abs=0.002), output_name


def test_dataset_1_evaluates_to_recorded_metrics():
    baseline, _ = evaluate_on_dataset(MODEL_PATH)
    recorded = read_json(DATA_DIRECTORY / "results-1.json")["scores"]["text"]
    assert baseline["pictures"] == 2
    for metric in ("psnr", "ssim", "rmse"):
        assert baseline[metric] == pytest.approx(recorded[metric], rel=1e-4)


def test_dataset_draws_marks_from_material_1(tmp_path):
    Image.new("RGB", (300, 400), "white").save(tmp_path / "page.png")
    run_fewrnet(
        *("dataset", tmp_path / "dataset", "--material", DATA_DIRECTORY / "material-1"),
        *("--pages", tmp_path / "page.png", "--train", 3, "--test", 1, "--size", 96),
    )
    mask_fractions = [read_pixels(path).mean() / 255 for path in sorted(tmp_path.glob("dataset/*/mask/*.png"))]
    assert mask_fractions == pytest.approx([0.169, 0.359, 0.069, 0.222], rel=0.05)


def test_experiments_continue_from_results_1(tmp_path):
    results, unfinished_run = read_json(DATA_DIRECTORY / "results-1.json"), "photos-unet-penalty2-seed0"
    removed_scores = results["scores"].pop(unfinished_run)
    (tmp_path / "results.json").write_text(json.dumps(results))
    for name in ("text", "photos"):
        shutil.copytree(DATASET_DIRECTORY, tmp_path / name)

    tables = run_fewrnet("experiments", tmp_path, "--steps", 1, "--device", "cpu")

    scores = read_json(tmp_path / "results.json")["scores"]
    assert [path.name for path in (tmp_path / "runs").iterdir()] == [unfinished_run]
    assert scores.pop(unfinished_run).keys() >= removed_scores.keys()
    assert scores == results["scores"]
    assert all(f"{metrics['psnr']:.2f}" in tables for metrics in scores.values())
