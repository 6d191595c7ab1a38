"""The Python API."""

import os
from collections.abc import Generator, Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image

from fewrnet.atomic_write import OutputTransaction, translate_write_errors
from fewrnet.batch.planner import plan_removals
from fewrnet.batch.runner import run_tasks
from fewrnet.batch.worker import RuntimeConfig
from fewrnet.errors import FewrnetError, UsageError
from fewrnet.formats import in_memory
from fewrnet.formats.base import RasterPage
from fewrnet.imageops import Mask
from fewrnet.options import Options
from fewrnet.paths import resolve_output_path
from fewrnet.pipeline.commit import commit_output
from fewrnet.pipeline.context import LazyModel, PipelineContext
from fewrnet.pipeline.file import FileRequest, process_file
from fewrnet.pipeline.page import process_page
from fewrnet.report import Mark, Report
from fewrnet.selection import check_mark_ids
from fewrnet.temp_directory import create_temp_directory

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Result[ImageType: Image.Image | np.ndarray]:
    """The result of `Remover.clean`.

    Attributes:
        image: A new image with the input's type, size, mode and bit depth.
        mask: A bool array of shape (height, width), true where a pixel changed.
        marks: The marks that were removed.
        left: The marks that were detected but not removed.
    """

    image: ImageType
    mask: Mask
    marks: list[Mark]
    left: list[Mark]


class CleanedBytes(bytes):
    """The content of a cleaned file, as `Remover.clean_bytes` returns it.

    Attributes:
        report: The file's report. Its `input` and `output` are "-".
    """

    report: Report


class Remover:
    """Removes marks with one model, which it loads once. Threads can share an instance.

    Args:
        model: The path of a model from `fewrnet export`. None uses the bundled model, and loads it on first use.
        device: "cpu" or "cuda".
        threads: The number of inference threads. 0 uses every core.

    Raises:
        SetupError: `model` is not a usable model file, or `device` is unavailable.
    """

    def __init__(self, model: StrPath | None = None, device: str = "cpu", threads: int = 0) -> None:
        self.model = LazyModel(None if model is None else Path(model), device, threads)
        self.model_id = self.model.id
        self._runtime = RuntimeConfig(None if model is None else Path(model).absolute(), device)
        if model is not None or device != "cpu":
            self.model.load()  # Report an invalid argument here, and not on first use.

    def clean[ImageType: Image.Image | np.ndarray](
        self, image: ImageType, options: Options | None = None
    ) -> Result[ImageType]:
        """Remove the marks from an image in memory.

        Args:
            image: A Pillow image, whose EXIF orientation is applied for detection, or an array of shape
                (height, width) or (height, width, channels). The 1 to 4 channels are gray or RGB, with optional alpha.
                Floats range from 0 to 1, or from 0 to 255. It is not modified.
            options: Selects the marks. By default, every mark that is not doubtful is removed.

        Returns:
            The new image, the mask of changed pixels, and the marks.

        Raises:
            TypeError: `image` is neither a Pillow image nor an array.
            UnsupportedError: The array has another shape or a dtype that is not real.
            LimitError: The image exceeds the pixel limit.
            UsageError: `options` has an unknown mark ID.
        """
        options, raster = options or Options(), in_memory.create_raster(image)
        page_result = process_page(RasterPage(1, raster.pixels, raster), PipelineContext(options, self.model))
        removed_marks = [decision.mark for decision in page_result.decisions if decision.is_selected]
        left_marks = [decision.mark for decision in page_result.decisions if not decision.is_selected]
        check_mark_ids(options, [Report(Path(), marks=removed_marks, left=left_marks)])
        if page_result.pixels is not None:
            raster.write_pixels(raster.pixels, page_result.pixels)
        output_image = (
            in_memory.to_array(raster, image)
            if isinstance(image, np.ndarray)
            else in_memory.to_pillow_image(raster, image)
        )
        return Result(cast(ImageType, output_image), raster.change_mask, removed_marks, left_marks)

    def clean_bytes(self, data: bytes | bytearray | memoryview, options: Options | None = None) -> CleanedBytes:
        """Remove the marks from a whole file in memory. The formats read and write a private temporary directory.

        Args:
            data: The content of a file in any supported format.
            options: Selects the pages and marks. `save_mask` and `compare` must not be set.

        Returns:
            The content of the output, in the same format, with the report in its `report` attribute. It equals `data`
            if no mark is removed.

        Raises:
            FewrnetError: The file cannot be processed. The subclass in `fewrnet.errors` gives the cause.
        """
        if options and (options.save_mask or options.compare):
            raise UsageError("save_mask and compare write files beside the output, so they require `remove`")
        with create_temp_directory() as directory:
            input_path, output_path = Path(directory, "input"), Path(directory, "output")
            with translate_write_errors(input_path):
                input_path.write_bytes(data)
            try:
                report = self.remove(input_path, output_path, options)
            except FewrnetError as error:
                error.path = None if error.path == input_path else error.path
                raise
            cleaned = CleanedBytes(output_path.read_bytes())
        cleaned.report = replace(report, input=Path("-"), output=Path("-"))
        return cleaned

    def inspect(self, source: StrPath, options: Options | None = None) -> list[Mark]:
        """List the marks in a file, as `fewrnet.inspect` does, with this instance's model."""
        return process_file(FileRequest(_to_path(source), None, options or Options(), self.model)).report.all_marks

    def remove(
        self, source: StrPath, output: StrPath | None = None, options: Options | None = None, *, overwrite: bool = False
    ) -> Report:
        """Write a file without its marks, as `fewrnet.remove` does, with this instance's model."""
        input_path, options = _to_path(source), options or Options()
        transaction = OutputTransaction(overwrite or options.overwrite)
        request = FileRequest(input_path, resolve_output_path(input_path, output), options, self.model, transaction)
        return commit_output(process_file(request))

    def remove_many(
        self,
        paths: StrPath | Iterable[StrPath],
        output_directory: StrPath,
        options: Options | None = None,
        *,
        overwrite: bool = False,
        jobs: int | None = None,
    ) -> Generator[Report]:
        """Process files in parallel worker processes, as `fewrnet remove PATHS -o OUTPUT_DIRECTORY` does.

        Files are processed while the result is iterated. Closing it stops the workers and deletes partial outputs.

        Args:
            paths: Files and directories. A directory is mirrored, with a journal by which a rerun resumes.
            output_directory: Created if it does not exist.
            options: Applied to every file.
            overwrite: Whether to replace outputs that exist.
            jobs: The number of cores to use. None uses all.

        Returns:
            A generator of one report for each file, in order of completion. A file that fails, crashes its worker or
            times out has the status "failed", and does not stop the others.

        Raises:
            UsageError: `output_directory` or `jobs` is invalid, or `options` has an ID or a text that no file has.
            OutputError: `output_directory` cannot be written, or another run is writing to it.
        """
        if jobs is not None and jobs < 1:
            raise UsageError(f"jobs must be at least 1, got {jobs}")
        input_paths = [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))
        options = replace(options or Options(), overwrite=True) if overwrite else options or Options()
        # The trailing separator makes it a directory for a single file too.
        tasks = plan_removals(input_paths, f"{Path(output_directory)}{os.sep}")
        return run_tasks(tasks, options, self._runtime, jobs)


def _to_path(source: StrPath) -> Path:
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"source must be a path, got {type(source).__name__}; Remover.clean_bytes takes a file's bytes")
    return Path(source)


@cache
def _get_default_remover() -> Remover:
    return Remover()


def remove(
    source: StrPath, output: StrPath | None = None, options: Options | None = None, *, overwrite: bool = False
) -> Report:
    """Write a copy of a file without its marks. The output is written atomically, and never replaces the input.

    Args:
        source: The path of an image, PDF or video. Its content determines its format.
        output: The output file, or a directory for it. By default, `scan.pdf` is written to `scan.clean.pdf`.
        options: Selects the pages and marks. By default, every mark that is not doubtful is removed.
        overwrite: Whether to replace an output that exists.

    Returns:
        The report, which lists the marks that were removed and those that were left.

    Raises:
        FewrnetError: The file cannot be processed. The subclass in `fewrnet.errors` gives the cause.
    """
    return _get_default_remover().remove(source, output, options, overwrite=overwrite)


def inspect(source: StrPath, options: Options | None = None) -> list[Mark]:
    """List the marks in a file, without writing anything.

    Args:
        source: The path of an image, PDF or video.
        options: Selects the pages, and gives the password of an encrypted PDF.

    Returns:
        Every detected mark, including the doubtful ones, in page order.

    Raises:
        FewrnetError: The file cannot be processed. The subclass in `fewrnet.errors` gives the cause.
    """
    return _get_default_remover().inspect(source, options)
