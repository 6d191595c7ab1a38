"""Times each feature through each interface and at ten times the size, and a changed choice on the review page."""

import sys
import timeit
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx
import inputs
from measurement import FEWRNET_EXECUTABLE, measure_command, measure_remove, print_header, print_row, run_server
from office import create_marked_docx

import fewrnet

OCRMYPDF_EXECUTABLE = Path(sys.executable).with_name("ocrmypdf")
SEAL_BOX = "0.57,0.69,0.87,0.91"
REVIEW_PAGE_COUNT = 100


def write_docx(path, scale):
    """Write a marked document of `100 * scale` pages."""
    create_marked_docx(100 * scale).save(path)


def write_seal_image(path, scale):
    """Write a JPEG scan of `7 * scale` megapixels with a seal."""
    inputs.write_image(path, round(269 * scale**0.5), "seal")


# The file name, a function of the path and the scale that writes the input, and the options.
CASES = {
    "JPEG, 7 megapixels": ("a.jpg", write_seal_image, {}),
    "The same, `--region`": ("a.jpg", write_seal_image, {"region": SEAL_BOX}),
    "The same, `--erase`": ("a.jpg", write_seal_image, {"erase": f"1:{SEAL_BOX}"}),
    "The same, `--color`": ("a.jpg", write_seal_image, {"color": "e14b4b"}),
    "Born-digital PDF, 100 pages": ("a.pdf", lambda path, scale: inputs.write_born_digital_pdf(path, 100 * scale), {}),
    "Scanned PDF, 6 pages at 100 dpi": (
        "a.pdf",
        lambda path, scale: inputs.write_scanned_pdf(path, 6 * scale, 100),
        {},
    ),
    "DOCX, 100 pages": ("a.docx", write_docx, {}),
    "Slides at 720p, 2 s": ("a.mp4", lambda path, scale: inputs.write_video(path, 50 * scale), {}),
    "A moving mark at 720p, 2 s": ("a.mp4", lambda path, scale: inputs.write_moving_mark_video(path, 50 * scale), {}),
    "10 JPEGs at 70 dpi": ("a", lambda path, scale: inputs.write_directory(path, 10 * scale, 70, ("seal", "none")), {}),
}


@contextmanager
def open_client(directory):
    """Start a server, make it load the model, and yield an HTTP client for it."""
    with run_server() as url, httpx.Client(base_url=f"{url}/api/documents/", timeout=600, trust_env=False) as client:
        upload_document(client, inputs.write_image(directory / "warm-up.jpg", 70))
        yield client


def upload_document(client, input_path):
    """Clean `input_path` with the default options, download the result, and return the document's state."""
    url, parameters = str(client.base_url).rstrip("/"), {"name": input_path.name, "wait": 1}
    state = client.post(url, params=parameters, content=input_path.read_bytes()).raise_for_status().json()
    client.get(f"{state['id']}/result").raise_for_status()
    return state


def change_choices(client, document_id, choices):
    """Clean an uploaded document again with `choices`, and download the result."""
    client.put(f"{document_id}/choices", params={"wait": 1}, json=choices).raise_for_status()
    client.get(f"{document_id}/result").raise_for_status()


def measure_server(client, input_path, options):
    """Return the seconds for an upload, or with `options`, which an upload cannot have, for a changed choice."""
    if choices := options.to_json():
        document_id = upload_document(client, input_path)["id"]
        return timeit.timeit(partial(change_choices, client, document_id, choices), number=1)
    return timeit.timeit(partial(upload_document, client, input_path), number=1)


def measure_plugin_overhead(input_path):
    """Return the seconds that the plug-in adds to OCRmyPDF. OCR is disabled, since its variance is larger than that."""
    command = [OCRMYPDF_EXECUTABLE, "--tesseract-timeout=0", "--skip-text", "--optimize=0", "--output-type=pdf"]
    paths = input_path, input_path.with_name("ocr.pdf")
    with_plugin = measure_command([*command, "--remove-visible-watermarks", *paths])
    return with_plugin.seconds - measure_command([*command, *paths]).seconds


def benchmark_interfaces(directory):
    """Print the time of each case through each interface that supports it, and on an input ten times as large."""
    interface_names = "`remove`", "`inspect`", "Python", "Server", "Added to OCRmyPDF"
    print_header("Input", *interface_names, "`remove`, ten times the input", "Memory", "Memory, ten times")
    remover = fewrnet.Remover()
    remover.inspect(inputs.write_image(directory / "warm-up.jpg", 70))  # This loads the model.
    with open_client(directory) as client:
        for name, (file_name, write_input, values) in CASES.items():
            path, large_path = directory / file_name, directory / f"large-{file_name}"
            write_input(path, 1)
            write_input(large_path, 10)
            flags = [f"--{key}={value}" for key, value in values.items()]
            options = fewrnet.Options.from_arguments(
                **{key: [value] if key == "erase" else value for key, value in values.items()}
            )
            run, large_run = measure_remove(path, *flags), measure_remove(large_path, *flags)
            remove_in_process = partial(remover.remove, path, options=options, overwrite=True)
            durations = [
                run.seconds,
                None if flags else measure_command([FEWRNET_EXECUTABLE, "inspect", path]).seconds,
                timeit.timeit(remove_in_process, number=1) if path.is_file() else None,
                measure_server(client, path, options) if path.suffix not in ("", ".mp4") else None,
                measure_plugin_overhead(path) if path.suffix == ".pdf" else None,
                large_run.seconds,
            ]
            cells = ("" if seconds is None else f"{seconds:.2f} s" for seconds in durations)
            print_row(name, *cells, *(f"{item.peak_megabytes:.0f} MB" for item in (run, large_run)))


def benchmark_review(directory):
    """Print the server's time for a long scan, and for keeping one of its marks afterward."""
    print_header("A scanned PDF on the review page", "The first result", "After one choice changes")
    input_path = inputs.write_scanned_pdf(directory / "a.pdf", REVIEW_PAGE_COUNT, 100)
    with open_client(directory) as client:
        start_time = timeit.default_timer()
        state = upload_document(client, input_path)
        first_seconds = timeit.default_timer() - start_time
        choices = {"keep": [state["marks"][REVIEW_PAGE_COUNT // 2]["id"]]}
        seconds = timeit.timeit(partial(change_choices, client, state["id"], choices), number=1)
    print_row(f"{REVIEW_PAGE_COUNT} pages at 100 dpi", f"{first_seconds:.1f} s", f"{seconds:.1f} s")
