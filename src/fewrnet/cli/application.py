"""The commands and the global options. Each command imports its implementation lazily, to keep start-up fast."""

from typing import Annotated

import typer

from fewrnet.cli import evaluate, remove, serve, train
from fewrnet.cli.parameters import Command
from fewrnet.cli.verbosity import QuietOption, VerboseOption, add_verbosity_options, configure_logging

COMMANDS: dict[str, Command] = {
    "remove": remove.remove_marks,
    "inspect": remove.inspect_marks,
    "serve": serve.serve,
    "adapt": train.adapt_model,
    "material": train.prepare_material,
    "train": train.train_model,
    "export": train.export_model,
    "dataset": evaluate.create_dataset,
    "evaluate": evaluate.evaluate_models,
    "experiments": evaluate.reproduce_experiments,
}

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for name, command in COMMANDS.items():
    app.command(name)(add_verbosity_options(command))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        from fewrnet.removal.model import compute_model_id, read_model

        typer.echo(f"fewrnet {version('fewrnet')}, model {compute_model_id(read_model(None))}")
        raise typer.Exit


@app.callback()
def _apply_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
    verbosity: VerboseOption = 0,
    is_quiet: QuietOption = False,
) -> None:
    """Remove visible watermarks and stamps from documents, offline, and leave everything else unchanged."""
    configure_logging(verbosity, is_quiet)
