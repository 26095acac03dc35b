"""Thin commands over the public functions."""

import sys
from importlib import metadata
from typing import Annotated

import typer
from typer import Option

import selfinstruct
from selfinstruct.cli import data, experiments, flags, predict, results, score
from selfinstruct.cli.output import show
from selfinstruct.cli.training import gist, judge

app = typer.Typer(
    help="Do rationales in your few-shot examples help, whose are best, and is the difference real?",
    epilog="Add --debug to any command for tracebacks and engine logs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("run", help="Run an experiment, or carry it on, and print its table.")(experiments.run)
app.command("search", help="Find the best prompt on development items, and test it.")(experiments.run)
app.command()(experiments.plan)
app.command()(experiments.rationales)
app.command()(results.report)
app.command()(results.compare)
app.command()(results.export)
app.command()(predict.predict)
app.command()(score.score)
app.command()(data.data)
app.command()(data.init)
app.add_typer(gist, name="gist")
app.add_typer(judge, name="judge")


def _show_version(wanted: bool) -> None:
    if wanted:
        print("selfinstruct", metadata.version("selfinstruct"))
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[bool, Option("--version", help="Show the version and exit.", callback=_show_version)] = False,
) -> None:
    pass


@app.command("list")
def list_experiments(format: flags.Format = "table") -> None:
    """List the shipped experiments and the known data sets."""
    show(selfinstruct.list_experiments(), format)


@app.command()
def schema() -> None:
    """Print the JSON Schema of experiment files."""
    from selfinstruct.core.files import json_text

    sys.stdout.write(json_text(selfinstruct.json_schema()))
