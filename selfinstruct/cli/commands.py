"""Thin commands over the public functions."""

import sys
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import selfinstruct
from selfinstruct.cli.flags import ALL, Experiment, Format, RunFolder, Task, taking, without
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


def _show(result: "selfinstruct.Summary", format: str = "table") -> None:
    sys.stdout.write(result.render(format))


def _show_run(result: "selfinstruct.Run") -> None:
    log.info("Saved in %s. Open %s to see every response.\n", result.path, result.path / "report.html")
    _show(result)
    if not result.complete:
        kinds = "; ".join(dict.fromkeys(result.errors.get("kind", [])))
        causes = [*result.manifest["problems"], *([f"Some requests failed ({kinds})."] if kinds else [])]
        log.error("Error: the run is incomplete. %s", " ".join(causes))
        raise typer.Exit(1)


@app.command()
@taking(ALL)
def run(experiment: Experiment, **options: Any) -> None:
    """Run an experiment, or carry it on, and print its table."""
    _show_run(selfinstruct.run(experiment, **options))


@app.command()
@taking(ALL)
def search(experiment: Experiment, **options: Any) -> None:
    """Find the best prompt on development items, and test it."""
    _show_run(selfinstruct.search(experiment, **options))


@app.command()
def export(
    run: RunFolder,
    condition: Annotated[str | None, Option(metavar="NAME", help="By default a search's winner.")] = None,
    target: Annotated[str | None, Option(metavar="NAME", help="Where the run has several.")] = None,
    seed: Annotated[int | None, Option(help="By default the first.")] = None,
    item: Annotated[str | None, Option(metavar="ID", help="This test item's prompt, in place of a template.")] = None,
    format: Annotated[str | None, Option(help="json or text. By default the one that was sent.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write it here, and not to standard output.")] = None,
) -> None:
    """Write a run's prompt for use elsewhere."""
    text = selfinstruct.export(**locals())
    sys.stdout.write("" if out else text)


@app.command()
@taking(ALL, hidden={"out", "overwrite", "allow_host", "workers", "ray_address"})
def plan(
    experiment: Experiment,
    prompts: Annotated[bool, Option("--prompts", help="Also print one prompt for each condition.")] = False,
    format: Format = "table",
    **options: Any,
) -> None:
    """Show what a run would send and cost. Calls no model."""
    result = selfinstruct.plan(experiment, **without(options, "out", "overwrite"))
    for (name, condition), prompt in result.prompts.items() if prompts else ():
        turns = (f"[{message['role']}]\n{message['content']}" for message in prompt.messages)
        print(f"=== {name}: {condition} ===", *(turns if prompt.prefix.chat else [prompt.text]), "", sep="\n")
    _show(result, format)


@app.command()
@taking(ALL - {"overwrite"}, hidden={"out"})
def rationales(
    experiment: Experiment,
    sheet: Annotated[Path | None, Option(metavar="FILE", help="Write a CSV for a person to fill in instead.")] = None,
    format: Format = "table",
    **options: Any,
) -> None:
    """Run the helper stage alone, or write a sheet for a person."""
    result = selfinstruct.rationales(experiment, sheet=sheet, **without(options, "out"))
    _show(result, format)
    if not result.complete:
        log.error("Error: the helper left some rationales unwritten.")
        raise typer.Exit(1)


@app.command()
def score(
    file: Annotated[Path, Argument(help="A table with the columns `response` and `label`.")],
    task: Task = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write each row back, with its predictions.")] = None,
    format: Format = "table",
) -> None:
    """Score responses that were made anywhere, under both rules."""
    _show(selfinstruct.score(file, task=task or "nli", out=out), format)


@app.command()
def report(
    run: RunFolder,
    format: Annotated[
        str, Option(help="table, md, csv, json or latex to print; html, png, svg or pdf to save.")
    ] = "table",
    scoring: Annotated[str | None, Option(metavar="RULE", help="The headline rule: stated or last-word.")] = None,
    out: Annotated[Path | None, Option(metavar="PATH", help="The file to write, or the folder for plots.")] = None,
) -> None:
    """Score a run's stored responses again, and show the results."""
    from selfinstruct.core.files import save_text

    if format not in (formats := (*_TEXT_FORMATS, "html", *_PLOT_FORMATS)):
        raise InputError(f"--format {format}: there is no such format. {suggest(format, formats)}")
    result = selfinstruct.report(run, scoring=scoring)  # type: ignore[arg-type]
    if format not in _TEXT_FORMATS:
        for path in [result.save_html(out)] if format == "html" else result.save_plots(format, out):
            log.info("Wrote %s.", path)
    elif out:
        save_text(out, result.render(format))
    else:
        _show(result, format)


@app.command()
def compare(first: RunFolder, second: RunFolder, format: Format = "table") -> None:
    """Pair two runs' items: the second minus the first."""
    _show(selfinstruct.compare(first, second), format)


@app.command()
@taking({"data_dir", "cache_dir"})
def data(
    source: Annotated[str, Argument(help="A file, SET:SPLIT or hf:OWNER/NAME:SPLIT.")],
    task: Task = None,
    jsonl: Annotated[bool, Option("--jsonl", help="Print the examples.")] = False,
    **options: Any,
) -> None:
    """Show how a data source is read."""
    result = selfinstruct.data(source, task=task, **options)
    from selfinstruct.core.files import json_lines

    sys.stdout.writelines(json_lines(result.records) if jsonl else [result.render()])


@app.command()
@taking({"data_dir", "cache_dir"})
def init(
    source: Annotated[str, Argument(help="Your labelled data.")],
    target: Annotated[str | None, Option(metavar="MODEL", help="BACKEND:MODEL, as helper and target.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="By default the data's name, with .yaml.")] = None,
    label: Annotated[str | None, Option(metavar="COLUMN", help="The column of labels.")] = None,
    inputs: Annotated[
        list[str] | None, Option("--input", metavar="COLUMN", help="A column to read. Repeatable.")
    ] = None,
    **options: Any,
) -> None:
    """Write an experiment for a data file."""
    path = selfinstruct.init(source, target=target, out=out, label=label, inputs=inputs, **options)
    print(f"Wrote {path}. Next: selfinstruct run {path}")


@app.command("list")
def list_experiments(format: Format = "table") -> None:
    """List the shipped experiments and the known data sets."""
    _show(selfinstruct.list_experiments(), format)


@app.command()
def schema() -> None:
    """Print the JSON Schema of experiment files."""
    from selfinstruct.core.files import json_text

    sys.stdout.write(json_text(selfinstruct.json_schema()))
