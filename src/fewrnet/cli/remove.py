"""The commands `fewrnet remove` and `fewrnet inspect`."""

import glob
import os
import sys
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fewrnet.batch.planner import FileTask, is_single_file, plan_inspections, plan_removals
from fewrnet.batch.runner import run_tasks
from fewrnet.batch.worker import RuntimeConfig
from fewrnet.cli.console import show_progress_bar
from fewrnet.cli.parameters import DeviceChoice, DeviceOption, ModelOption, derive_options
from fewrnet.cli.reporting import BatchSummary, print_report
from fewrnet.cli.streams import STREAM_ARGUMENT, StreamFiles, open_streams
from fewrnet.errors import LockedError, UsageError
from fewrnet.options import Options
from fewrnet.paths import check_not_url
from fewrnet.report import Report

InputsArgument = Annotated[
    list[str], Argument(metavar="INPUT", help="Files or directories, or - for standard input.", show_default=False)
]
OutputOption = Annotated[
    str | None, Option("--output", "-o", metavar="PATH", help="The output file or directory, or - for standard output.")
]
JsonOption = Annotated[bool, Option("--json", help="Print one line of JSON for each file.")]
JobsOption = Annotated[
    int | None, Option("--jobs", min=1, metavar="N", help="The number of cores to use.  [default: all]")
]
RayOption = Annotated[
    str | None, Option("--ray", metavar="ADDRESS", help="Run on this Ray cluster, or on a new one with `local`.")
]


@derive_options("remove")
def remove_marks(
    inputs: InputsArgument,
    *,
    output: OutputOption = None,
    options: Options,
    as_json: JsonOption = False,
    model_path: ModelOption = None,
    device: DeviceOption = DeviceChoice.cpu,
    job_count: JobsOption = None,
    ray_address: RayOption = None,
) -> None:
    """Write each input without its marks. By default, scan.png becomes scan.clean.png."""
    if STREAM_ARGUMENT in inputs and output is None:
        output = STREAM_ARGUMENT
    with open_streams(inputs, output, options) as streams:
        tasks = plan_removals(
            _get_input_paths(inputs, streams), str(streams.output_path) if streams.output_path else output
        )
        if streams.input_path and tasks[0].output_path == Path(str(output), streams.input_path.name):
            raise UsageError(f"standard input has no file name, so -o must name a file, got the directory '{output}'")
        _run_and_print(tasks, options, streams, as_json, RuntimeConfig(model_path, str(device)), job_count, ray_address)


@derive_options("inspect")
def inspect_marks(
    inputs: InputsArgument,
    *,
    options: Options,
    as_json: JsonOption = False,
    model_path: ModelOption = None,
    device: DeviceOption = DeviceChoice.cpu,
    job_count: JobsOption = None,
    ray_address: RayOption = None,
) -> None:
    """List the marks in each input, including the doubtful ones. Nothing is written."""
    with open_streams(inputs, None, options) as streams:
        tasks = plan_inspections(_get_input_paths(inputs, streams))
        _run_and_print(tasks, options, streams, as_json, RuntimeConfig(model_path, str(device)), job_count, ray_address)


def expand_wildcards(argument: str) -> list[str]:
    """Expand `*` and `?`, which Windows file names cannot contain. Every other character is literal."""
    if "*" not in argument and "?" not in argument:
        return [argument]
    return sorted(glob.glob(argument.replace("[", "[[]"), recursive=True)) or [argument]  # noqa: PTH207


def _get_input_paths(inputs: list[str], streams: StreamFiles) -> list[Path]:
    if streams.input_path:
        return [streams.input_path]
    for argument in inputs:
        check_not_url(argument)
    if os.name == "nt":  # Its shells do not expand wildcards.
        inputs = [name for argument in inputs for name in expand_wildcards(argument)]
    return list(map(Path, inputs))


def _run_and_print(
    tasks: list[FileTask],
    options: Options,
    streams: StreamFiles,
    as_json: bool,
    runtime: RuntimeConfig,
    job_count: int | None,
    ray_address: str | None,
) -> None:
    run = partial(run_tasks, tasks, runtime=runtime, job_count=job_count, ray_address=ray_address)
    summary = BatchSummary()
    if is_single_file(tasks):
        report = streams.finish_report(_run_single_file(run, options))
        summary.add(report)
        print_report(report, as_json, is_single_file=True, is_stdout_in_use=bool(streams.output_path))
    else:
        if not ray_address and runtime != RuntimeConfig():
            from fewrnet.api import Remover

            Remover(runtime.model_path, runtime.device)  # An unusable model fails the run once, and not each file.
        with show_progress_bar() as update_progress, closing(run(options)) as reports:
            for report in reports:
                summary.add(report)
                print_report(report, as_json, is_single_file=False)
                update_progress(summary.status_counts.total(), len(tasks))
        summary.print_totals()
    raise typer.Exit(summary.exit_code)


def _run_single_file(run: Callable[..., Generator[Report]], options: Options) -> Report:
    """Process one file. If it needs a password and there is a terminal, prompt for one and process it again."""
    with show_progress_bar() as update_progress:
        (report,) = run(options, on_progress=update_progress)
    can_prompt = options.password is None and sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()
    if report.exit_code == LockedError.exit_code and not report.output and can_prompt:
        return _run_single_file(run, replace(options, password=typer.prompt("Password", hide_input=True, err=True)))
    return report
