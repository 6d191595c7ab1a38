"""Compares fewrnet with Tesseract, with the fastest free watermark remover, with pikepdf and with the paper's model."""

import sys
import timeit

import inputs
import numpy as np
from measurement import FEWRNET_EXECUTABLE, measure_command, measure_remove, print_header, print_row

from fewrnet.removal.model import OnnxModel

OTSU_EXECUTABLE = "pdf-watermark-removal"  # From the package pdf-watermark-removal-otsu-inpaint.
SCAN_COUNT = 24


def measure_tesseract(image_directory):
    """Return the seconds that two single-threaded Tesseract processes take, each on half of the JPEGs."""
    image_paths = sorted(image_directory.glob("*.jpg"))
    for half in (0, 1):
        (image_directory.parent / f"half{half}.txt").write_text("\n".join(map(str, image_paths[half::2])))
    script = 'tesseract "$0/half0.txt" - & tesseract "$0/half1.txt" - && wait $!'
    return measure_command(["sh", "-c", script, image_directory.parent], OMP_THREAD_LIMIT="1").seconds


def print_comparison(name, measurement, peer_name, peer_seconds):
    """Print a `measurement` of fewrnet in a row with the peer's time."""
    seconds, megabytes = measurement
    ratio = peer_seconds / seconds
    print_row(name, f"{seconds:.1f} s", f"{megabytes:.0f} MB", peer_name, f"{peer_seconds:.1f} s", f"{ratio:.1f}")


def benchmark_scans(directory):
    """Print the time for A4 scans at 300 dpi, as JPEG files and as one PDF."""
    print_header("A4 scans at 300 dpi", "fewrnet", "Memory", "Peer", "Its time", "Peer ÷ fewrnet")
    for name, file_count, mark_names in (
        ("a word or a seal", SCAN_COUNT, ("word", "seal")),
        ("tiled all over", SCAN_COUNT // 2, ("tiles",)),
        ("no mark", SCAN_COUNT, ("none",)),
    ):
        input_path = inputs.write_directory(directory / name, file_count, 300, mark_names)
        run = measure_remove(input_path)
        print_comparison(f"{file_count} JPEGs, {name}", run, "Tesseract", measure_tesseract(input_path))
    pdf_path = inputs.write_scanned_pdf(directory / "a.pdf", 12, 300)
    (image_directory := directory / "images").mkdir()
    for seed in range(12):
        (image_directory / f"{seed}.jpg").write_bytes(inputs.encode_scan(300, "word", seed))
    run = measure_remove(pdf_path)
    print_comparison("A PDF of 12, with one mark", run, "Tesseract", measure_tesseract(image_directory))
    otsu_command = [OTSU_EXECUTABLE, pdf_path, directory / "b.pdf", "--auto-color", "--dpi", 300, "--no-auto-classify"]
    print_comparison("The same PDF", run, "Otsu and inpainting", measure_command(otsu_command).seconds)


def benchmark_born_digital(directory):
    """Print the time for a PDF of 1,000 text pages, and the time that pikepdf takes to open and save it."""
    print_header("1,000 born-digital pages", "fewrnet", "Memory", "pikepdf's open and save", "fewrnet ÷ pikepdf")
    copy_script = "import sys, pikepdf; pikepdf.open(sys.argv[1]).save(sys.argv[2])"
    for name, marked in (("Marked", True), ("No mark", False)):
        input_path = inputs.write_born_digital_pdf(directory / "a.pdf", 1000, marked)
        seconds, megabytes = measure_remove(input_path)
        copy_seconds = measure_command([sys.executable, "-c", copy_script, input_path, directory / "b.pdf"]).seconds
        print_row(
            name, f"{seconds:.1f} s", f"{megabytes:.0f} MB", f"{copy_seconds:.2f} s", f"{seconds / copy_seconds:.1f}"
        )


def benchmark_startup(directory):
    """Print the median time of short commands, in which start-up dominates."""
    print_header("From a cold start", "Time")
    for name, measurement in {
        "One marked A4 JPEG at 70 dpi": measure_remove(inputs.write_image(directory / "a.jpg", 70), repeat_count=7),
        "`--help`": measure_command([FEWRNET_EXECUTABLE, "--help"], 7),
        "Python, doing nothing": measure_command([sys.executable, "-c", ""], 7),
    }.items():
        print_row(name, f"{measurement.seconds:.2f} s")


def benchmark_model(directory):
    """Print the inference time of the shipped model and of the `paper` preset on one 512 x 512 crop."""
    from fewrnet.ml.export.export import write_model
    from fewrnet.ml.models.factory import build_network
    from fewrnet.ml.models.presets import PRESETS
    from fewrnet.ml.training.checkpoint import TrainingState

    write_model(
        build_network(PRESETS["paper"]), TrainingState(0), directory / "paper.onnx"
    )  # Time does not depend on training.
    model, paper_model = OnnxModel(), OnnxModel(directory / "paper.onnx")
    image, box = np.random.default_rng(0).random((3, 512, 512), np.float32), np.array([0, 0, 1, 1])
    detector_input = image[:, : model.detector_input_size, : model.detector_input_size]

    def compute_context():
        return model.run_detector(detector_input).context

    context = compute_context()
    seconds = min(timeit.repeat(lambda: model.restore_tile(image, compute_context(), box), number=1, repeat=5))
    paper_seconds = min(timeit.repeat(lambda: paper_model.restore_tile(image, context, box), number=1, repeat=2))
    print_header("A 512² crop, the model alone", "`paper` preset", "Ratio")
    print_row(f"{seconds:.3f} s", f"{paper_seconds:.2f} s", f"{paper_seconds / seconds:.0f}")
