"""A command's result on the terminal, and its exit code."""

import sys

import typer

import selfinstruct
from selfinstruct.cli.gate import Gate, Row
from selfinstruct.core.errors import log


def show(result: "selfinstruct.Summary", format: str = "table") -> None:
    sys.stdout.write(result.render(format))


def show_run(result: "selfinstruct.Run", all_tables: bool, gate: Gate) -> None:
    from selfinstruct.reports.document import short_document
    from selfinstruct.reports.formats import terminal

    sys.stdout.write(result.render() if all_tables else terminal(short_document(result._results)))
    print(f"\nEvery table and response: {result.path / 'report.html'}", flush=True)
    if result.complete:
        gate.check(gated_rows(result), complete=True)
        return
    record = result._results.record
    causes = list(record.manifest.problems)
    kinds = dict.fromkeys(error.failure.kind for error in record.errors)
    if kinds:
        causes.append(f"Some requests failed ({'; '.join(kinds)}).")
    log.error("Error: the run is incomplete. %s", " ".join(causes))
    raise typer.Exit(1)


def gated_rows(result: "selfinstruct.Summary") -> list[Row]:
    """What a gate looks at: each condition with its comparison, the contrasts, and an effect over several runs."""
    from selfinstruct.api.several import SeveralRuns
    from selfinstruct.core.rows import as_json

    further = []
    if isinstance(result, selfinstruct.Run):
        further = result._results.contrasts
    elif isinstance(result, SeveralRuns):
        further = [*(row for run in result.runs for row in run._results.contrasts), *result._effects]
    return [*result._rows, *map(as_json, further)]
