"""`--fail-if` and `--fail-under`: an exit code for CI. A gate passes only what was tested."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import typer

from selfinstruct.cli.flags import EXPERIMENT
from selfinstruct.core.errors import InputError, log, suggest

if TYPE_CHECKING:
    from selfinstruct.analysis.results import Results
    from selfinstruct.api.summary import Summary

_VERDICTS = ("better", "worse", "equivalent", "undecided")
_FAILED = 3

Row = Mapping[str, Any]


class Gate:
    """It is made before any work, so that a bad value costs nothing."""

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

    def overrides(self, experiment: str, options: Any) -> list[str]:
        """A gate on verdicts needs each of them, so its run does not stop at the best."""
        from selfinstruct.runs.study import load_with

        if not self.verdicts:
            return []
        given: Any = {key: options[key] for key in EXPERIMENT}
        design = load_with(experiment, given).experiment.design
        return ["design.until=settled"] if design and design.until == "best" else []

    def check(self, result: "Summary") -> None:
        """Exit unless a run, a joint report or a comparison passes."""
        from selfinstruct.analysis.effects import ALL_TARGETS
        from selfinstruct.core.rows import as_json

        if not self.is_set:
            return
        runs = [run._results for run in getattr(result, "runs", [result])]
        if any(not run.about.is_complete or (run.plan.blocks and run.plan.blocks.paused) for run in runs):
            log.error("Error: an incomplete or paused run cannot pass a gate. The command that began it carries it on.")
            raise typer.Exit(1)
        rows = list(result._rows)
        untested = [gap for run in runs for gap in _unfinished(run)]
        if hasattr(result, "unpaired"):
            untested += result.unpaired
        else:
            further = [row for run in runs for row in run.contrasts]
            further += [row for run in runs for row in run.effects if row.target == ALL_TARGETS]
            rows += map(as_json, [*further, *getattr(result, "_effects", ())])
            if self.verdicts and not any(run.pairs or len(run.plan.targets) > 1 for run in runs):
                raise InputError("--fail-if: nothing is compared, so this could never fail. Name a `baseline`.")
            untested += [gap for run in runs for gap in self._untested(run)]
        failures = [*(failure for row in rows for failure in self._failures(row)), *untested]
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
        value = row.get("value")
        if self.least_percent is not None and value is not None and round(100 * value, 9) < self.least_percent:
            measure = "an accuracy" if row["measure"] == "accuracy" else f"a {row['measure']}"
            yield f"{name} has {measure} of {value:.2%}, under {self.least_percent:g}% (--fail-under)"

    def _untested(self, results: "Results") -> Iterator[str]:
        """The conditions for which the flags' question has no answer."""
        from selfinstruct.analysis.comparisons import lacks_answers

        compared = {(target, name) for target, *names in results.pairs for name in names}
        for (target, first, second), sides in results.pairs.items():
            if self.verdicts and lacks_answers(*sides):
                yield f"{first!r} against {second!r} on {target} has no verdict, for want of answers (--fail-if)"
            found = results.comparisons.get((target, first, second))
            if self.verdicts and found and found.verdict == "undecided" and found.stopped_early:
                yield (
                    f"{first!r} against {second!r} on {target} was left undecided once the best was known. "
                    "Give the gate to `run`, which then goes on (--fail-if)"
                )
        for row in results.summary:
            place = row.target, row.condition
            name = f"{row.condition!r} on {row.target}"
            if self.verdicts and place not in compared and len(results.plan.conditions) > 1:
                yield f"{name} is compared with nothing. Give it a `baseline` (--fail-if)"
            is_doubtful = self.least_percent and 100 * (row.value_low or 0) < self.least_percent
            if is_doubtful and results.tally(place).stopped_early:
                yield (
                    f"{name} stopped early, and its {row.n:,} items do not show that it reaches "
                    f"{self.least_percent:g}%. Use --set design.until=end (--fail-under)"
                )


def _unfinished(results: "Results") -> Iterator[str]:
    """The conditions of a complete run that did not meet the items that they should have."""
    from selfinstruct.api.compare import NEARLY_ALL

    for name in results.plan.skipped:
        yield f"{name!r} was skipped, for want of its sheet"
    for row in results.summary:
        coverage = results.coverage((row.target, row.condition))
        due = min(coverage.look, len(results.plan.items)) if coverage else len(results.plan.items)
        if row.n < NEARLY_ALL * due:
            yield f"{row.condition!r} on {row.target} met only {row.n:,} of {due:,} items"
