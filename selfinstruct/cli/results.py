"""The commands that read a finished run."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import selfinstruct
from selfinstruct.cli import flags
from selfinstruct.cli.gate import Gate
from selfinstruct.cli.output import gated_rows, show
from selfinstruct.core.errors import InputError, log, suggest

_TEXT_FORMATS = ("table", "md", "csv", "json", "latex")
_PLOT_FORMATS = ("png", "svg", "pdf")


def export(
    run: flags.RunFolder,
    condition: Annotated[str | None, Option(metavar="NAME", help="By default a search's winner.")] = None,
    target: Annotated[str | None, Option(metavar="NAME", help="Where the run has several.")] = None,
    seed: Annotated[int | None, Option(help="By default the first.")] = None,
    draw: Annotated[int | None, Option(metavar="N", help="In blocks. By default the first.")] = None,
    item: Annotated[str | None, Option(metavar="ID", help="This test item's prompt, in place of a template.")] = None,
    format: Annotated[str | None, Option(help="json or text. By default the one that was sent.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write it here, and not to standard output.")] = None,
) -> None:
    """Write a run's prompt for use elsewhere."""
    chosen: Any = format  # `export` checks it
    text = selfinstruct.export(
        run, condition=condition, target=target, seed=seed, draw=draw, item=item, format=chosen, out=out
    )
    if not out:
        sys.stdout.write(text)


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="A run folder, or several for one table.")],
    format: Annotated[
        str, Option(help="table, md, csv, json or latex to print; html, png, svg or pdf to save.")
    ] = "table",
    table: Annotated[str | None, Option(metavar="NAME", help="This table alone, such as accuracy or grid.")] = None,
    scoring: Annotated[str | None, Option(metavar="RULE", help="The headline rule: stated or last-word.")] = None,
    out: Annotated[Path | None, Option(metavar="PATH", help="The file to write, or the folder for plots.")] = None,
    fail_if: flags.FailIf = None,
    fail_under: flags.FailUnder = None,
) -> None:
    """Score a run's stored responses again, and show the results."""
    from selfinstruct.core.outputs import save_output

    gate = Gate(fail_if, fail_under)
    formats = (*_TEXT_FORMATS, "html", *_PLOT_FORMATS)
    if format not in formats:
        raise InputError(f"--format {format}: there is no such format. {suggest(format, formats)}")
    if format not in _TEXT_FORMATS and (table or len(runs) > 1):
        cause = "--table" if table else "several runs"
        raise InputError(f"--format {format} cannot go with {cause}. Choose table, md or latex.")
    rule: Any = scoring  # `report` checks it
    result: Any = selfinstruct.report(*runs, scoring=rule)
    if format == "html":
        log.info("Wrote %s.", result.save_html(out))
    elif format in _PLOT_FORMATS:
        for path in result.save_plots(format, out):
            log.info("Wrote %s.", path)
    elif out:
        save_output(out, result.render(format, table))
    else:
        sys.stdout.write(result.render(format, table))
    gate.check(gated_rows(result), result.complete)


def compare(
    first: flags.RunFolder, second: flags.RunFolder, format: flags.Format = "table", fail_if: flags.FailIf = None
) -> None:
    """Pair two runs' items: the second minus the first."""
    gate = Gate(fail_if)
    result = selfinstruct.compare(first, second)
    show(result, format)
    if gate.is_set:
        gate.check(gated_rows(result), all(selfinstruct.report(run).complete for run in (first, second)))
