"""Thin commands over the public functions."""

import sys
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import selfinstruct
from selfinstruct.cli import flags, running
from selfinstruct.cli.output import show
from selfinstruct.cli.training import gist, judge
from selfinstruct.core.errors import InputError, log, suggest

app = typer.Typer(
    help="Do rationales in your few-shot examples help, whose are best, and is the difference real?",
    epilog="Add --debug to any command for tracebacks and engine logs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("run", help="Run an experiment, or carry it on, and print its table.")(running.run)
app.command("search", help="Find the best prompt on development items, and test it.")(running.run)
app.command()(running.plan)
app.command()(running.rationales)
app.add_typer(gist, name="gist")
app.add_typer(judge, name="judge")

_TEXT_FORMATS = ("table", "md", "csv", "json", "latex")
_PLOT_FORMATS = ("png", "svg", "pdf")


def _show_version(wanted: bool) -> None:
    if wanted:
        print("selfinstruct", metadata.version("selfinstruct"))
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[bool, Option("--version", help="Show the version and exit.", callback=_show_version)] = False,
) -> None:
    pass


@app.command()
def export(
    run: flags.RunFolder,
    condition: Annotated[str | None, Option(metavar="NAME", help="By default a search's winner.")] = None,
    target: Annotated[str | None, Option(metavar="NAME", help="Where the run has several.")] = None,
    seed: Annotated[int | None, Option(help="By default the first.")] = None,
    item: Annotated[str | None, Option(metavar="ID", help="This test item's prompt, in place of a template.")] = None,
    format: Annotated[str | None, Option(help="json or text. By default the one that was sent.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write it here, and not to standard output.")] = None,
) -> None:
    """Write a run's prompt for use elsewhere."""
    text = selfinstruct.export(run, condition=condition, target=target, seed=seed, item=item, format=format, out=out)  # type: ignore[arg-type]
    if not out:
        sys.stdout.write(text)


@app.command()
def score(
    file: Annotated[Path, Argument(help="A table with the columns `response` and `label`.")],
    task: flags.Task = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write each row back, with its predictions.")] = None,
    format: flags.Format = "table",
) -> None:
    """Score responses that were made anywhere, under both rules."""
    show(selfinstruct.score(file, task=task or "nli", out=out), format)


@app.command()
def report(
    run: flags.RunFolder,
    format: Annotated[
        str, Option(help="table, md, csv, json or latex to print; html, png, svg or pdf to save.")
    ] = "table",
    scoring: Annotated[str | None, Option(metavar="RULE", help="The headline rule: stated or last-word.")] = None,
    out: Annotated[Path | None, Option(metavar="PATH", help="The file to write, or the folder for plots.")] = None,
) -> None:
    """Score a run's stored responses again, and show the results."""
    from selfinstruct.core.files import save_text

    formats = (*_TEXT_FORMATS, "html", *_PLOT_FORMATS)
    if format not in formats:
        raise InputError(f"--format {format}: there is no such format. {suggest(format, formats)}")
    result = selfinstruct.report(run, scoring=scoring)  # type: ignore[arg-type]
    if format == "html":
        log.info("Wrote %s.", result.save_html(out))
    elif format in _PLOT_FORMATS:
        for path in result.save_plots(format, out):
            log.info("Wrote %s.", path)
    elif out:
        save_text(out, result.render(format))
    else:
        show(result, format)


@app.command()
def compare(first: flags.RunFolder, second: flags.RunFolder, format: flags.Format = "table") -> None:
    """Pair two runs' items: the second minus the first."""
    show(selfinstruct.compare(first, second), format)


@app.command()
def data(
    source: Annotated[str, Argument(help="A file, SET:SPLIT or hf:OWNER/NAME:SPLIT.")],
    task: flags.Task = None,
    jsonl: Annotated[bool, Option("--jsonl", help="Print the examples.")] = False,
    data_dir: flags.DataDir = None,
    cache_dir: flags.CacheDir = None,
) -> None:
    """Show how a data source is read."""
    result = selfinstruct.data(source, task=task, data_dir=data_dir, cache_dir=cache_dir)
    from selfinstruct.core.files import json_lines

    sys.stdout.writelines(json_lines(result.records) if jsonl else [result.render()])


@app.command()
def init(
    source: Annotated[str, Argument(help="Your labelled data.")],
    target: Annotated[str | None, Option(metavar="MODEL", help="BACKEND:MODEL, as helper and target.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="By default the data's name, with .yaml.")] = None,
    label: Annotated[str | None, Option(metavar="COLUMN", help="The column of labels.")] = None,
    inputs: Annotated[
        list[str] | None, Option("--input", metavar="COLUMN", help="A column to read. Repeatable.")
    ] = None,
    data_dir: flags.DataDir = None,
    cache_dir: flags.CacheDir = None,
) -> None:
    """Write an experiment for a data file."""
    path = selfinstruct.init(
        source, target=target, out=out, label=label, inputs=inputs, data_dir=data_dir, cache_dir=cache_dir
    )
    print(f"Wrote {path}. Next: selfinstruct run {path}")


@app.command("list")
def list_experiments(format: flags.Format = "table") -> None:
    """List the shipped experiments and the known data sets."""
    show(selfinstruct.list_experiments(), format)


@app.command()
def schema() -> None:
    """Print the JSON Schema of experiment files."""
    from selfinstruct.core.files import json_text

    sys.stdout.write(json_text(selfinstruct.json_schema()))
