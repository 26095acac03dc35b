"""A command's result on the terminal."""

import sys

import typer

import selfinstruct
from selfinstruct.cli.streams import write_data
from selfinstruct.core.errors import log


def show(result: "selfinstruct.Summary", format: str = "table", table: str | None = None) -> None:
    write = write_data if format in ("csv", "json") else sys.stdout.write
    write(result.render(format, table))


def show_run(result: "selfinstruct.Run", all_tables: bool) -> None:
    from selfinstruct.reports.document import short_document
    from selfinstruct.reports.formats import terminal

    sys.stdout.write(result.render() if all_tables else terminal(short_document(result._results)))
    print(f"\nEvery table and response: {result.path / 'report.html'}", flush=True)
    if result.complete:
        return
    record = result._record
    causes = list(record.manifest.problems)
    kinds = dict.fromkeys(failure.kind for trial in record.trials for failure in trial.failures.values())
    if kinds:
        causes.append(f"Some requests failed ({'; '.join(kinds)}).")
    log.error("Error: the run is incomplete. %s", " ".join(causes))
    raise typer.Exit(1)
