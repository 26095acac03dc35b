"""Thin commands over the public functions."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import selfinstruct
from selfinstruct.errors import InputError, log, suggest

app = typer.Typer(
    help="Do rationales in your few-shot examples help, whose are best, and is the difference real?",
    epilog="Add --debug to any command for tracebacks and engine logs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Experiment = Annotated[str, Argument(help="An experiment file, or the name of a shipped one.")]
Target = Annotated[str | None, Option(metavar="MODEL", help="BACKEND:MODEL, in place of the file's target.")]
Helper = Annotated[str | None, Option(metavar="MODEL", help="BACKEND:MODEL, in place of the file's helper.")]
Limit = Annotated[int | None, Option(min=1, metavar="N", help="Use the first N test items.")]
DataDir = Annotated[Path | None, Option(metavar="DIR", help="Look for DIR/SET/SPLIT.* before downloading.")]
CacheDir = Annotated[Path | None, Option(metavar="DIR", help="Where responses and downloads are kept.")]
Set = Annotated[list[str] | None, Option(metavar="KEY.PATH=VALUE", help="Override a key of the file. Repeatable.")]
AllowHost = Annotated[list[str] | None, Option(metavar="HOST", help="Let the file send data and a key to this host.")]
RemoteCode = Annotated[bool, Option("--trust-remote-code", help="Run code that comes with a model.")]
Workers = Annotated[int | None, Option(min=1, metavar="N", help="Run local models on N Ray workers.")]
RayAddress = Annotated[str | None, Option(metavar="ADDRESS", help="Use this Ray cluster.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a run with other settings.")]
RunFolder = Annotated[Path, Argument(help="A run folder.")]
Format = Annotated[str, Option(help="table, md, csv, json or latex.")]
Task = Annotated[str | None, Option(help="nli, math, or an experiment file that describes the task.")]

_TEXT_FORMATS = ("table", "md", "csv", "json", "latex")
_PLOT_FORMATS = ("png", "svg", "pdf")


def _passed_on(arguments: dict[str, Any], *own: str) -> dict[str, Any]:
    """A command's arguments, which its function takes under the same names."""
    return {name: value for name, value in arguments.items() if name not in own}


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
def run(
    experiment: Experiment,
    out: Annotated[Path | None, Option(metavar="DIR", help="The run folder. By default results/NAME.")] = None,
    target: Target = None,
    helper: Helper = None,
    limit: Limit = None,
    data_dir: DataDir = None,
    cache_dir: CacheDir = None,
    set: Set = None,
    overwrite: Overwrite = False,
    allow_host: AllowHost = None,
    trust_remote_code: RemoteCode = False,
    workers: Workers = None,
    ray_address: RayAddress = None,
) -> None:
    """Run an experiment, or carry it on, and print its table."""
    _show_run(selfinstruct.run(**_passed_on(locals())))


@app.command()
def search(
    experiment: Experiment,
    out: Annotated[Path | None, Option(metavar="DIR", help="The run folder. By default results/NAME-search.")] = None,
    target: Target = None,
    helper: Helper = None,
    limit: Limit = None,
    data_dir: DataDir = None,
    cache_dir: CacheDir = None,
    set: Set = None,
    overwrite: Overwrite = False,
    allow_host: AllowHost = None,
    trust_remote_code: RemoteCode = False,
    workers: Workers = None,
    ray_address: RayAddress = None,
) -> None:
    """Find the best prompt on the development split, and test it once."""
    _show_run(selfinstruct.search(**_passed_on(locals())))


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
    text = selfinstruct.export(**_passed_on(locals()))
    sys.stdout.write("" if out else text)


@app.command()
def plan(
    experiment: Experiment,
    prompts: Annotated[bool, Option("--prompts", help="Also print one prompt for each condition.")] = False,
    format: Format = "table",
    target: Target = None,
    helper: Helper = None,
    limit: Limit = None,
    data_dir: DataDir = None,
    cache_dir: CacheDir = None,
    set: Set = None,
    trust_remote_code: RemoteCode = False,
    # Taken and ignored, so that any `run` command becomes a plan by changing one word.
    out: Annotated[Path | None, Option(hidden=True)] = None,
    overwrite: Annotated[bool, Option("--overwrite", hidden=True)] = False,
    allow_host: Annotated[list[str] | None, Option(hidden=True)] = None,
    workers: Annotated[int | None, Option(hidden=True)] = None,
    ray_address: Annotated[str | None, Option(hidden=True)] = None,
) -> None:
    """Show what a run would send and cost. Calls no model."""
    result = selfinstruct.plan(**_passed_on(locals(), "prompts", "format", "out", "overwrite"))
    for (name, condition), prompt in result.prompts.items() if prompts else ():
        turns = (f"[{message['role']}]\n{message['content']}" for message in prompt.messages)
        print(f"=== {name}: {condition} ===", *(turns if prompt.prefix.chat else [prompt.text]), "", sep="\n")
    _show(result, format)


@app.command()
def rationales(
    experiment: Experiment,
    sheet: Annotated[Path | None, Option(metavar="FILE", help="Write a CSV for a person to fill in instead.")] = None,
    format: Format = "table",
    target: Target = None,
    helper: Helper = None,
    limit: Limit = None,
    data_dir: DataDir = None,
    cache_dir: CacheDir = None,
    set: Set = None,
    allow_host: AllowHost = None,
    trust_remote_code: RemoteCode = False,
    workers: Workers = None,
    ray_address: RayAddress = None,
    out: Annotated[Path | None, Option(hidden=True)] = None,
) -> None:
    """Run the helper stage alone, or write a sheet for a person."""
    result = selfinstruct.rationales(**_passed_on(locals(), "format", "out"))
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
    from selfinstruct.files import save_text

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
def compare(first: Path, second: Path, format: Format = "table") -> None:
    """Pair two runs' items: the second minus the first."""
    _show(selfinstruct.compare(first, second), format)


@app.command()
def data(
    source: Annotated[str, Argument(help="A file, SET:SPLIT or hf:OWNER/NAME:SPLIT.")],
    task: Task = None,
    jsonl: Annotated[bool, Option("--jsonl", help="Print the examples.")] = False,
    data_dir: DataDir = None,
    cache_dir: CacheDir = None,
) -> None:
    """Show how a data source is read."""
    result = selfinstruct.data(**_passed_on(locals(), "jsonl"))
    from selfinstruct.files import json_lines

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
    data_dir: DataDir = None,
    cache_dir: CacheDir = None,
) -> None:
    """Write an experiment for a data file."""
    path = selfinstruct.init(**_passed_on(locals()))
    print(f"Wrote {path}. Next: selfinstruct run {path}")


gist = typer.Typer(help="Compress prefixes into a few tokens.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(gist, name="gist")


@gist.command()
def train(
    experiment: Experiment,
    target: Target = None,
    helper: Helper = None,
    data_dir: DataDir = None,
    cache_dir: CacheDir = None,
    set: Set = None,
    allow_host: AllowHost = None,
    trust_remote_code: RemoteCode = False,
    limit: Annotated[int | None, Option(hidden=True)] = None,
    out: Annotated[Path | None, Option(hidden=True)] = None,
) -> None:
    """Train what the experiment's `compress` conditions need, or carry on training it."""
    _show(selfinstruct.gist_train(**_passed_on(locals(), "out")))


judge = typer.Typer(help="Score rationales.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(judge, name="judge")


@judge.command("train")
def judge_train(
    experiment: Experiment,
    rationale: Annotated[
        str | None, Option(metavar="SOURCE", help="dataset, helper or a file. By default dataset, if it has any.")
    ] = None,
    column: Annotated[str | None, Option(metavar="NAME", help="The file's column of rationales.")] = None,
    ratings: Annotated[Path | None, Option(metavar="FILE", help="People's verdicts, for `quality` to learn.")] = None,
    examples: Annotated[int | None, Option(min=1, metavar="N", help="Use at most N of the pool's rationales.")] = None,
    epochs: Annotated[int | None, Option(min=1, metavar="N", help="By default 1, and more for a small pool.")] = None,
    encoder: Annotated[str | None, Option(metavar="MODEL", help="The model to fine-tune. DistilBERT.")] = None,
    reader: Annotated[str | None, Option(metavar="MODEL", help="With --ratings. SmolLM2-135M-Instruct.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="By default results/NAME-judge.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the judge that is there.")] = False,
    helper: Helper = None,
    data_dir: DataDir = None,
    cache_dir: CacheDir = None,
    set: Set = None,
    allow_host: AllowHost = None,
    trust_remote_code: RemoteCode = False,
) -> None:
    """Train a judge on the rationales of the experiment's pool."""
    _show(selfinstruct.judge_train(**_passed_on(locals())))


@judge.command("score")
def judge_score(
    run: RunFolder,
    judge: Annotated[Path | None, Option(metavar="DIR", help="By default results/NAME-judge.")] = None,
    format: Format = "table",
) -> None:
    """Add `masked` and `quality` to a run's responses, demonstrations and report."""
    _show(selfinstruct.judge_score(run, judge=judge), format)


@app.command("list")
def list_experiments(format: Format = "table") -> None:
    """List the shipped experiments and the known data sets."""
    _show(selfinstruct.list_experiments(), format)


@app.command()
def schema() -> None:
    """Print the JSON Schema of experiment files."""
    from selfinstruct.files import json_text

    sys.stdout.write(json_text(selfinstruct.json_schema()))
