"""`--fail-if` and `--fail-under`: an exit code for CI. A gate passes only what was tested."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import typer

from selfinstruct.cli.flags import EXPERIMENT
from selfinstruct.core.errors import InputError, log, suggest

if TYPE_CHECKING:
    from selfinstruct.analysis.results import Results, SummaryRow
    from selfinstruct.api.summary import Summary

_MAY_BE_WORSE = "may-be-worse"
_VERDICTS = ("better", "worse", "equivalent", "undecided", _MAY_BE_WORSE)
_FAILED = 3

Row = Mapping[str, Any]


class Gate:
    """Checks results against `--fail-if` and `--fail-under`.

    It is built first, so that a bad flag fails before any work.
    """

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
        """Settings that the gate needs: `--fail-if` needs every verdict, so `until: best` becomes `until: settled`."""
        from selfinstruct.runs.study import load_with

        if not self.verdicts:
            return []
        given: Any = {key: options[key] for key in EXPERIMENT}
        design = load_with(experiment, given).experiment.design
        return ["design.until=settled"] if design and design.until == "best" else []

    def check(self, result: "Summary") -> None:
        """Exit unless a run, a joint report or a comparison passes."""
        failures = self.failures(result) if self.is_set else []
        for failure in failures:
            log.error("Failed: %s.", failure)
        if failures:
            raise typer.Exit(_FAILED)

    def failures(self, result: "Summary") -> list[str]:
        from selfinstruct.analysis.effects import ALL_TARGETS
        from selfinstruct.core.rows import as_json

        runs = [run._results for run in getattr(result, "runs", [result])]
        if any(not run.about.is_complete or (run.plan.blocks and run.plan.blocks.paused) for run in runs):
            log.error(
                "Error: an incomplete or paused run cannot pass a gate. Resume it with the command that started it."
            )
            raise typer.Exit(1)
        rows = list(result._rows)
        failures = [gap for run in runs for gap in _unfinished(run)]
        if hasattr(result, "unpaired"):
            failures += result.unpaired
        else:
            further = [row for run in runs for row in run.contrasts]
            further += [row for run in runs for row in run.effects if row.target == ALL_TARGETS]
            rows += map(as_json, [*further, *getattr(result, "_effects", ())])
            if self.verdicts and not any(run.plan.family or len(run.plan.targets) > 1 for run in runs):
                raise InputError("--fail-if: nothing is compared, so this could never fail. Name a `baseline`.")
            failures += [gap for run in runs if self.verdicts for gap in _uncompared(run)]
            for run in getattr(result, "runs", [result]):
                where = f"in {run.path}, " if len(runs) > 1 else ""
                failures += [where + failure for failure in self._too_low(run._results)]
        return [*(failure for row in rows for failure in self._bad_verdicts(row, runs[0].margin)), *failures]

    def _bad_verdicts(self, row: Row, margin: float) -> Iterator[str]:
        if not row.get("verdict"):
            return
        places = [row[key] for key in ("run", "target", "second_target") if row.get(key)]
        name = f"{row['condition']!r} on {', '.join(places)}"
        baseline = repr(row["baseline"]) if row.get("baseline") else "the first run"
        if row["verdict"] in self.verdicts:
            yield f"{name} is {row['verdict']} against {baseline} (--fail-if)"
        elif _MAY_BE_WORSE in self.verdicts and row["delta_low"] <= -margin:
            advice = ". More test items would narrow the interval" if row["verdict"] != "worse" else ""
            yield (
                f"{name} may be up to {-100 * row['delta_low']:.1f} points worse than {baseline}, and the margin is "
                f"{100 * margin:g}{advice} (--fail-if)"
            )

    def _too_low(self, results: "Results") -> Iterator[str]:
        if self.least_percent is None:
            return
        for row in _held_to_the_floor(results):
            name = f"{row.condition!r} on {row.target}"
            if row.value is not None and round(100 * row.value, 9) < self.least_percent:
                measure = "an accuracy" if row.measure == "accuracy" else f"a {row.measure}"
                yield f"{name} has {measure} of {row.value:.2%}, under {self.least_percent:g}% (--fail-under)"
            is_doubtful = 100 * (row.value_low or 0) < self.least_percent
            if is_doubtful and results.tally((row.target, row.condition)).stopped_early:
                yield (
                    f"{name} stopped early, and its {row.n:,} items are too few to show that it reaches "
                    f"{self.least_percent:g}%. To test every item, use --set design.until=end (--fail-under)"
                )


def _held_to_the_floor(results: "Results") -> list["SummaryRow"]:
    """The rows that `--fail-under` checks: all but corrupted controls and replaced baselines, if any remain."""
    plan = results.plan
    baselines = {condition.baseline for condition in plan.conditions.values()}
    changes = {best.target: best.recommended for best in results.best if best.reason != "baseline"}
    replaced = {(target, name) for target, choice in changes.items() for name in baselines - {choice}}
    if (
        len(results.best) > 1
        and (overall := results.recommendation(results.contest(plan.targets))).reason != "baseline"
    ):
        replaced = (replaced | {overall.baseline}) - {overall.place}
    rows = [row for row in results.summary if (row.target, row.condition) not in replaced]
    return [row for row in rows if not plan.conditions[row.condition].is_corrupted] or results.summary


def _uncompared(results: "Results") -> Iterator[str]:
    """A message for each comparison or condition that has no verdict for `--fail-if` to check."""
    across = {(row.target, row.condition, row.baseline_target or row.target, row.baseline) for row in results.contrasts}
    for (target, first), (other_target, second) in results.plan.family:
        name = f"{first!r} against {second!r} on {target}"
        found = results.comparisons.get((target, first, second)) if target == other_target else None
        if not found and (target, first, other_target, second) not in across:
            yield f"{name} has no verdict, because there are no answers to compare, or no right ones (--fail-if)"
        if found and found.verdict == "undecided" and found.stopped_early:
            yield (
                f"{name} is undecided, because the run stopped once it had found the best condition. Use `run` with "
                "this gate to continue the comparison (--fail-if)"
            )
    compared = {place for pair in results.plan.family for place in pair}
    for target, name in results.places:
        if (target, name) not in compared and len(results.plan.conditions) > 1:
            yield f"{name!r} on {target} is compared with nothing. Give it a `baseline` (--fail-if)"


def _unfinished(results: "Results") -> Iterator[str]:
    """A message for each condition of a complete run that was skipped, or answered too few of its items."""
    from selfinstruct.api.compare import NEARLY_ALL

    for name in results.plan.skipped:
        yield f"{name!r} was skipped, because its rationale file is missing or blank"
    for row in results.summary:
        coverage = results.coverage((row.target, row.condition))
        due = min(coverage.look, len(results.plan.items)) if coverage else len(results.plan.items)
        if row.n < NEARLY_ALL * due:
            yield f"{row.condition!r} on {row.target} answered only {row.n:,} of {due:,} items"
