"""A command's result on the terminal, and its exit code."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import typer

import selfinstruct
from selfinstruct.core.errors import InputError, log, suggest

_VERDICTS = ("better", "worse", "equivalent", "undecided")
_FAILED = 3

Row = Mapping[str, Any]


class Gate:
    """`--fail-if` and `--fail-under`: an exit code for CI. It is made before any work, so a bad value costs nothing."""

    def __init__(self, verdicts: Sequence[str] | None, least_percent: float | None = None) -> None:
        self.verdicts = verdicts or []
        self.least_percent = least_percent
        for verdict in self.verdicts:
            if verdict not in _VERDICTS:
                raise InputError(f"--fail-if {verdict}: there is no such verdict. {suggest(verdict, _VERDICTS)}")
        # A share such as 0.8, taken as a percentage, would let nearly everything pass.
        if least_percent is not None and not 1 <= least_percent <= 100:
            raise InputError(f"--fail-under {least_percent:g}: give a percentage from 1 to 100, such as 80.")

    @property
    def is_set(self) -> bool:
        return bool(self.verdicts) or self.least_percent is not None

    def check(self, rows: Sequence[Row], complete: bool) -> None:
        """Exit unless these rows, of conditions and of further comparisons, pass."""
        if not self.is_set:
            return
        if not complete:
            log.error("Error: an incomplete run cannot pass a gate. The command that began it carries it on.")
            raise typer.Exit(1)
        if self.verdicts and not any(row.get("verdict") for row in rows):
            raise InputError("--fail-if: nothing is compared, so this could never fail. Name a `baseline`.")
        failures = [failure for row in rows for failure in self._failures(row)]
        for failure in failures:
            log.error("Failed: %s.", failure)
        if failures:
            raise typer.Exit(_FAILED)

    def _failures(self, row: Row) -> Iterator[str]:
        places = [row[key] for key in ("run", "target") if row.get(key)]
        name = f"{row['condition']!r} on {', '.join(places)}" if places else repr(row["condition"])
        if row.get("verdict") in self.verdicts:
            baseline = repr(row["baseline"]) if row.get("baseline") else "the first run"
            yield f"{name} is {row['verdict']} against {baseline} (--fail-if)"
        accuracy = row.get("accuracy")
        if self.least_percent is not None and accuracy is not None and round(100 * accuracy, 9) < self.least_percent:
            yield f"{name} has an accuracy of {accuracy:.2%}, under {self.least_percent:g}% (--fail-under)"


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
