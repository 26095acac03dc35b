"""Thin commands over the public functions. Imports are late, so that `--help` is quick."""

import sys
from contextlib import redirect_stdout
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

import selfinstruct
from selfinstruct.cli import data, flags
from selfinstruct.cli.flags import EXPERIMENT, GATE, RAY, TRUST
from selfinstruct.cli.gate import Gate
from selfinstruct.cli.output import show, show_run
from selfinstruct.cli.streams import PlainOutput, write_data
from selfinstruct.core.errors import InputError, log, suggest

_TEXT_FORMATS = ("table", "md", "csv", "json", "latex")
_PLOT_FORMATS = ("png", "svg", "pdf")
_SECTIONS = {
    "Start here": ("init", "run", "report"),
    "Prepare an experiment": ("plan", "data", "rationales", "list", "schema"),
    "Improve and use a prompt": ("search", "compare", "predict", "export", "gist"),
    "Examine rationales": ("faithfulness", "judge"),
    "Use responses that you already have": ("import", "score"),
}


class _SectionedHelp(TyperGroup):
    """Lists the commands under headings, beginning with those that a first table needs."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, names in _SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(120)) for name in names])


app = typer.Typer(
    cls=_SectionedHelp,
    help="Do rationales in your few-shot examples help, whose are best, and is the difference real?",
    epilog="Add --debug to any command for tracebacks and engine logs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
gist = typer.Typer(
    help="Compress few-shot prompts into a few learned tokens.", no_args_is_help=True, rich_markup_mode=None
)
judge = typer.Typer(
    help="Score rationales with a trained judge or a grader model.", no_args_is_help=True, rich_markup_mode=None
)
app.add_typer(gist, name="gist")
app.add_typer(judge, name="judge")


def _show_version(wanted: bool) -> None:
    if wanted:
        print("selfinstruct", metadata.version("selfinstruct"))
        raise typer.Exit


@app.callback()
def _before_any_command(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Show the version and exit.", callback=_show_version)] = False,
) -> None:
    context.with_resource(redirect_stdout(PlainOutput(sys.stdout)))


@app.command("search", help="Find the best prompt on development items, then test it.")
@app.command("run", help="Run or resume an experiment, and print its results.")
@flags.shared("out", *EXPERIMENT, "overwrite", "fresh", *TRUST, *RAY, "all_tables", *GATE)
def run(
    context: typer.Context,
    experiment: flags.Experiment,
    *,
    all_tables: bool,
    fail_if: list[str] | None,
    fail_under: float | None,
    **options: Any,
) -> None:
    gate = Gate(fail_if, fail_under)
    command = selfinstruct.search if context.info_name == "search" else selfinstruct.run
    options["set"] = [*(options["set"] or ()), *gate.overrides(experiment, options)]
    result = command(experiment, verify_model=gate.is_set, **options)
    show_run(result, all_tables)
    gate.check(result)


@app.command()
@flags.shared(
    *EXPERIMENT, "fresh", "trust_remote_code", ignored=("out", "overwrite", "allow_host", *RAY, "all_tables", *GATE)
)
def plan(
    experiment: flags.Experiment,
    prompts: Annotated[bool, Option("--prompts", help="Also print one prompt for each condition.")] = False,
    search: Annotated[bool, Option("--search", help="Estimate `search` instead of `run`.")] = False,
    format: flags.Format = "table",
    **options: Any,
) -> None:
    """Estimate a run's requests and cost, without calling a model."""
    result = selfinstruct.plan(experiment, search=search, **options)
    if prompts:
        for (name, condition), prompt in result.prompts.items():
            turns = [f"[{message['role']}]\n{message['content']}" for message in prompt.messages]
            text = "\n".join(turns) if prompt.prefix.chat else prompt.text
            print(f"=== {name}: {condition} ===\n{text}\n")
    show(result, format)


@app.command()
@flags.shared(*EXPERIMENT, *TRUST, *RAY, ignored=("out",))
def rationales(
    experiment: flags.Experiment,
    sheet: Annotated[
        Path | None,
        Option(metavar="FILE", help="Call no model, and write a CSV for a person to fill in with rationales."),
    ] = None,
    format: flags.Format = "table",
    **options: Any,
) -> None:
    """Generate only the rationales, or a sheet for writing them."""
    result = selfinstruct.rationales(experiment, sheet=sheet, **options)
    show(result, format)
    if not result.complete:
        log.error("Error: the helper left some rationales unwritten.")
        raise typer.Exit(1)


@app.command()
@flags.shared("measure", *GATE)
def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="A run folder, or several for a joint report.")],
    format: Annotated[
        str, Option(help="table, md, csv, json or latex to print; html, png, svg or pdf to save.")
    ] = "table",
    table: Annotated[str | None, Option(metavar="NAME", help="Show only this table, such as accuracy or grid.")] = None,
    scoring: Annotated[
        str | None, Option(metavar="RULE", help="How answers are read from responses: stated or last-word.")
    ] = None,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="A file of corrected labels, matched to the items by `id`.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="PATH", help="The file to write, or the folder for plots.")] = None,
    *,
    measure: str | None,
    fail_if: list[str] | None,
    fail_under: float | None,
) -> None:
    """Show a run's results, rescored from its stored responses."""
    from selfinstruct.core.outputs import save_output

    gate = Gate(fail_if, fail_under)
    formats = (*_TEXT_FORMATS, "html", *_PLOT_FORMATS)
    if format not in formats:
        raise InputError(f"--format {format}: there is no such format. {suggest(format, formats)}")
    if format not in _TEXT_FORMATS and table:
        raise InputError(f"--format {format} cannot be used with --table. Choose --format table, md or latex.")
    rule: Any = scoring  # `report` checks it
    result: Any = selfinstruct.report(*runs, measure=measure, scoring=rule, labels=labels)
    if format == "html":
        log.info("Wrote %s.", result.save_html(out))
    elif format in _PLOT_FORMATS:
        for path in result.save_plots(format, out):
            log.info("Wrote %s.", path)
    elif out:
        save_output(out, result.render(format, table))
    else:
        show(result, format, table)
    gate.check(result)


@app.command()
@flags.shared("measure", "fail_if")
def compare(
    first: flags.RunFolder,
    second: flags.RunFolder,
    format: flags.Format = "table",
    out: Annotated[Path | None, Option(metavar="FILE", help="Also write the items whose answer changed.")] = None,
    *,
    measure: str | None,
    fail_if: list[str] | None,
) -> None:
    """Compare two runs item by item (second minus first)."""
    gate = Gate(fail_if)
    result = selfinstruct.compare(first, second, measure=measure, out=out)
    show(result, format)
    gate.check(result)


@app.command()
def export(
    run: flags.RunFolder,
    condition: Annotated[
        str | None,
        Option(metavar="NAME", help="The condition to export. By default the one that the report recommends."),
    ] = None,
    target: flags.RunTarget = None,
    seed: Annotated[int | None, Option(help="The seed whose prompt to export. By default the first.")] = None,
    draw: Annotated[
        int | None, Option(metavar="N", help="The draw of demonstrations to export. By default the first.")
    ] = None,
    item: Annotated[
        str | None, Option(metavar="ID", help="Export this test item's prompt instead of a template.")
    ] = None,
    format: Annotated[
        str | None, Option(help="json (chat messages) or text. By default the format that the run sent.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write to this file instead of standard output.")] = None,
) -> None:
    """Write a run's prompt for use elsewhere."""
    chosen: Any = format  # `export` checks it
    text = selfinstruct.export(
        run, condition=condition, target=target, seed=seed, draw=draw, item=item, format=chosen, out=out
    )
    if not out:
        write_data(text)


@app.command()
@flags.shared("cache_dir", *TRUST, *RAY)
def predict(
    run: Annotated[Path, Argument(help="A run folder, or a saved program.")],
    file: Annotated[str, Argument(help="A table with the task's inputs. It needs no labels.")],
    out: Annotated[Path, Option(metavar="FILE", help="The file to write: .csv, .tsv, .xlsx, .jsonl or .parquet.")],
    condition: Annotated[
        str | None,
        Option(
            metavar="NAME", help="The condition whose prompt to use. By default the one that the report recommends."
        ),
    ] = None,
    target: flags.RunTarget = None,
    draw: Annotated[
        int | None, Option(metavar="N", help="The draw of demonstrations to use. By default the first.")
    ] = None,
    encoding: flags.Encoding = None,
    set: Annotated[
        list[str] | None, Option(metavar="KEY.PATH=VALUE", help="Override a key of `target` or `budget`. Repeatable.")
    ] = None,
    **options: Any,
) -> None:
    """Label new rows with a run's prompt."""
    from selfinstruct.api.predict import predict_into

    job = predict_into(
        run, file, out, condition=condition, target=target, draw=draw, encoding=encoding, set=set, **options
    )
    print(f"Wrote {out}.", *job.outcome(), sep="\n")
    if job.gaps.failed:
        log.error("Error: some requests failed. Run the same command again to retry only those.")
        raise typer.Exit(1)


@app.command()
@flags.shared("cache_dir", *TRUST, *RAY)
def faithfulness(
    run: flags.RunFolder,
    condition: Annotated[list[str] | None, Option(metavar="NAME", help="Test this condition only. Repeatable.")] = None,
    limit: Annotated[int | None, Option(metavar="N", min=1, help="Use a random sample of N items.")] = None,
    helper: Annotated[
        str | None,
        Option(metavar="MODEL", help="The model that writes mistakes and paraphrases. By default the run's helper."),
    ] = None,
    set: Annotated[
        list[str] | None,
        Option(metavar="KEY.PATH=VALUE", help="Override a key of `target`, `helper` or `budget`. Repeatable."),
    ] = None,
    format: flags.Format = "table",
    **options: Any,
) -> None:
    """Test whether a run's answers depend on their reasoning."""
    from selfinstruct.core.rows import as_json
    from selfinstruct.reports.faithfulness import faithfulness_document

    result = selfinstruct.faithfulness(run, condition=condition, limit=limit, helper=helper, set=set, **options)
    rows = [as_json(row) for row in result._results.faithfulness]
    show(selfinstruct.Summary(rows, faithfulness_document(result._results)), format)
    log.info("Plot and examples: %s", result.path / "report.html")


app.command("import")(data.import_responses)
app.command()(data.score)
app.command()(data.data)
app.command()(data.init)


@app.command("list")
def list_experiments(format: flags.Format = "table") -> None:
    """List the built-in experiments and the known data sets."""
    show(selfinstruct.list_experiments(), format)


@app.command()
def schema() -> None:
    """Print the JSON Schema of experiment files."""
    from selfinstruct.core.files import json_text

    write_data(json_text(selfinstruct.json_schema()))


@gist.command("train")
@flags.shared(*EXPERIMENT, *TRUST, hidden=("limit",), ignored=("out",))
def gist_train(experiment: flags.Experiment, **options: Any) -> None:
    """Train what the `compress` conditions need, or resume training."""
    show(selfinstruct.gist_train(experiment, **options))


@judge.command("train")
@flags.shared(*EXPERIMENT, "overwrite", *TRUST, *RAY, hidden=("target", "limit"))
def judge_train(
    experiment: flags.Experiment,
    rationale: Annotated[
        str | None,
        Option(
            metavar="SOURCE",
            help="Train on rationales from dataset, helper or a file. By default dataset, if it has any.",
        ),
    ] = None,
    column: Annotated[
        str | None, Option(metavar="NAME", help="The column of rationales in the --rationale file.")
    ] = None,
    ratings: Annotated[
        Path | None, Option(metavar="FILE", help="People's yes/no ratings of rationales, to train the `quality` score.")
    ] = None,
    examples: Annotated[int | None, Option(min=1, metavar="N", help="Use at most N of the pool's rationales.")] = None,
    epochs: Annotated[
        int | None, Option(min=1, metavar="N", help="Training epochs. By default 1, and more for a small pool.")
    ] = None,
    encoder: Annotated[
        str | None, Option(metavar="MODEL", help="The encoder to fine-tune. By default DistilBERT.")
    ] = None,
    reader: Annotated[
        str | None,
        Option(metavar="MODEL", help="With --ratings: the language model behind `quality`. By default SmolLM2-135M."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The folder to save the judge in. By default results/NAME-judge.")
    ] = None,
    **options: Any,
) -> None:
    """Train a judge on the rationales of the demonstration pool."""
    result = selfinstruct.judge_train(
        experiment,
        rationale=rationale,
        column=column,
        ratings=ratings,
        examples=examples,
        epochs=epochs,
        encoder=encoder,
        reader=reader,
        out=out,
        **options,
    )
    show(result)


@judge.command("score")
@flags.shared("cache_dir", *TRUST, *RAY)
def judge_score(
    run: flags.RunFolder,
    judge: Annotated[
        Path | None, Option(metavar="DIR", help="The folder of a trained judge. By default results/NAME-judge.")
    ] = None,
    grader: Annotated[
        str | None,
        Option(
            metavar="MODEL", help="Have this model (BACKEND:MODEL) grade the rationales instead of a trained judge."
        ),
    ] = None,
    set: Annotated[
        list[str] | None, Option(metavar="KEY.PATH=VALUE", help="Set a key of `grader` or `budget`. Repeatable.")
    ] = None,
    format: flags.Format = "table",
    **options: Any,
) -> None:
    """Score the rationales in a run.

    A trained judge gives the scores `masked` and `quality`. A grader model gives the score `sound`.
    """
    show(selfinstruct.judge_score(run, judge=judge, grader=grader, set=set, **options), format)
