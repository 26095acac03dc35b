"""Give each drawn example the rationale that its condition asks for."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from selfinstruct.core.errors import InputError, counted, listed, log
from selfinstruct.core.text import shortened
from selfinstruct.core.types import Demonstration, Example
from selfinstruct.experiment.condition import RationaleColumn
from selfinstruct.experiment.grid import Variant
from selfinstruct.models.completer import Completer
from selfinstruct.prompting.ablations import corrupted
from selfinstruct.prompting.sources.helper import Commission, write_rationales
from selfinstruct.prompting.sources.sheet import Sheet
from selfinstruct.runs.study import Study


@dataclass
class Demonstrations:
    """Building one checks every source but the helper, so that bad input is refused before anything runs."""

    study: Study
    by_cell: dict[tuple[str, int], list[Demonstration]] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # an optional condition, and the sheet that it waits for
    commissions: dict[tuple[Any, ...], Commission] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for variant in self.study.variants:
            with self.study.blaming(variant):
                if variant.condition.rationale == "helper":
                    self._assemble(variant, lambda example: "", "helper")  # a trial, for its errors
                    for seed in self.study.experiment.seeds:
                        del self.by_cell[variant.name, seed]
                    for example in self._drawn(variant):
                        self._commission(variant, example)
                elif source := self._source(variant):
                    self._refuse_gaps(variant, *source)
                    self._assemble(variant, *source)

    def ask_helpers(self, models: Completer) -> None:
        """A cell whose helper failed is left out."""
        self._fill_in(models, None)

    def imagine_helpers(self, models: Completer, stand_in: Callable[[Commission], str]) -> None:
        """No model is called: what the cache lacks is filled with the stand-in's text."""
        self._fill_in(models, stand_in)

    def _fill_in(self, models: Completer, stand_in: Callable[[Commission], str] | None) -> None:
        experiment = self.study.experiment
        commissions = self.commissions.values()
        write_rationales(commissions, models, experiment.helper_attempts, experiment.helper_checks, bool(stand_in))
        if flawed := [c for c in commissions if c.fault and c.rationale is not None]:
            faults = listed(dict.fromkeys(c.fault for c in flawed))
            log.warning("Accepted %s that failed a check (%s).", counted(len(flawed), "helper rationale"), faults)
        for variant in (variant for variant in self.study.variants if variant.condition.rationale == "helper"):

            def written(example: Example, variant: Variant = variant) -> str | None:
                commission = self._commission(variant, example)
                return stand_in(commission) if stand_in and commission.rationale is None else commission.rationale

            source = f"helper {self.study.helper(variant).title}" if variant.condition.size else "none"
            self._assemble(variant, written, source)

    def problems(self) -> list[str]:
        if not (failed := [c for c in self.commissions.values() if c.problem]):
            return []
        asking = {variant.name for variant in self.study.variants if variant.condition.rationale == "helper"}
        cells = [cell for cell in self.study.draws if cell[0] in asking and cell not in self.by_cell]
        cases = "; ".join(f"that of {c.example.id} {c.problem}" for c in failed[:3])
        advice = (
            f" The helper had {counted(self.study.experiment.helper_attempts, 'attempt')} at each. Use a stronger "
            "--helper, raise helper_attempts, or accept its rationales as they are with --set helper_checks=false."
        )
        return [
            f"Not run: {listed(f'{name} (seed {seed})' for name, seed in cells)}, for want of "
            f"{counted(len(failed), 'helper rationale')}: {cases}." + (advice if any(c.fault for c in failed) else "")
        ]

    def attempts(self) -> list[dict[str, Any]]:
        return [row for commission in self.commissions.values() for row in commission.attempts]

    def settings(self) -> dict[str, Any]:
        """What decides the demonstrations, beyond the conditions and the pool."""
        return {}

    def provenance(self) -> dict[str, Any]:
        """What the manifest adds about how they were chosen."""
        return {}

    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "condition": name,
                "seed": seed,
                "position": position,
                "id": demo.example.id,
                "label": demo.example.label,
                "shown_label": demo.shown_label,
                "rationale": demo.rationale,
                "source": demo.source,
                "inputs": dict(demo.example.inputs),
                "options": demo.example.options,
            }
            for name, seed in self.study.draws
            for position, demo in enumerate(self.by_cell.get((name, seed), ()))
        ]

    def _drawn(self, variant: Variant) -> list[Example]:
        seeds = self.study.experiment.seeds
        return list({e.id: e for seed in seeds for e in self.study.draws[variant.name, seed]}.values())

    def _commission(self, variant: Variant, example: Example) -> Commission:
        condition, helper, wording = (variant.condition, self.study.helper(variant), self.study.wording(variant))
        key = (helper.model_dump_json(), wording, example.id, condition.detail, condition.max_words)
        return self.commissions.setdefault(
            key, Commission(helper, wording, example, condition.detail, condition.max_words)
        )

    def _source(self, variant: Variant) -> tuple[Callable[[Example], str | None], str] | None:
        source, wording = variant.condition.rationale, self.study.wording(variant)
        if not isinstance(source, RationaleColumn):
            readers: dict[str, Callable[[Example], str | None]] = {
                "none": lambda example: "",
                "dataset": lambda example: example.rationale,
                "dummy": lambda example: wording.render("dummy", example, label=example.label),
            }
            return readers[source], source
        if not source.file:
            return (lambda example: (example.columns or {})[source.column or ""] or None), f"column {source.column}"
        path = self.study.loaded.locate(source.file)
        waiting = variant.condition.optional and not (path.exists() and path.stat().st_size)
        if waiting or ((sheet := Sheet(path, self.study.task, source.column)).is_blank and variant.condition.optional):
            log.warning("%s needs your rationales in %s, so it is skipped.", variant.name, path)
            self.skipped[variant.name] = source.file
            return None
        return sheet.rationale, f"file {source.file}"

    def _refuse_gaps(self, variant: Variant, rationale_of: Callable[[Example], str | None], source: str) -> None:
        if lacking := [example for example in self._drawn(variant) if rationale_of(example) is None]:
            names = listed((f"{e.id} ({shortened(' / '.join(e.inputs.values()), 60)!r})" for e in lacking), most=4)
            advice = {
                "file": "Fill them in. If their rows are missing, `selfinstruct rationales --sheet FILE` adds them.",
                "dataset": "Name the column of rationales in `task.rationale`, or choose another source.",
            }.get(source.split()[0], "Fill them in, or choose another source.")
            raise InputError(
                f"the {source} has no rationale for {counted(len(lacking), 'demonstration')}: {names}. {advice}"
            )

    def _assemble(self, variant: Variant, rationale_of: Callable[[Example], str | None], source: str) -> None:
        """None is a rationale that is lacking; "" is none on purpose."""
        for seed in self.study.experiment.seeds:
            drawn = self.study.draws[variant.name, seed]
            if None not in (texts := [rationale_of(example) for example in drawn]):
                demos = [Demonstration(e, e.label, text or None, source) for e, text in zip(drawn, texts, strict=True)]
                self.by_cell[variant.name, seed] = corrupted(demos, variant.condition.corrupt, self.study.task, seed)
