"""Compressed conditions in a run: their stand-ins, and what each prefix costs in tokens, memory and time."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from selfinstruct.core.errors import InputError
from selfinstruct.core.manifest import Manifest, PrefixCosts
from selfinstruct.core.rows import Place
from selfinstruct.core.types import Compression, Prefix
from selfinstruct.methods.compression.artefacts import StoredArtefact
from selfinstruct.methods.compression.recipes import ArtefactSpec, artefact_spec, verified_checksum
from selfinstruct.models.local.base import LocalBackend
from selfinstruct.prompting.prompt import FewShotPrompt
from selfinstruct.runs.cells import Assignment, Cell
from selfinstruct.runs.prompter import Prompter


class CompressedConditions:
    """A run's `Compressor`. Building one refuses a target that cannot serve a method."""

    def __init__(self, prompter: Prompter, assignments: Sequence[Assignment]) -> None:
        self.prompter = prompter
        self.study = prompter.study
        self.models = prompter.models
        self._assignments = {(each.place, each.draw.number): each for each in assignments}
        self._checksums: dict[Path, str] = {}
        self._seconds: dict[Place, float] = defaultdict(float)
        self._timed: Counter[Place] = Counter()
        for model in self.study.targets.values():
            for variant in self.study.variants:
                if variant.condition.compress:
                    with self.study.loaded.errors_at(variant):
                        self.models.backend(model).check_compression(variant.condition.compress.method)

    def specs(self) -> list[ArtefactSpec]:
        """Each artefact that the run needs, once."""
        specs = {}
        for assignment in self.prompter.runnable(list(self._assignments.values())):
            prompt = self.prompter.prompt(assignment)
            spec = prompt and self._spec(prompt, assignment)
            if spec:
                specs[spec.path] = spec
        return list(specs.values())

    def applied(self, prompt: FewShotPrompt, assignment: Assignment, ready: bool) -> FewShotPrompt:
        compress = assignment.variant.condition.compress
        if not compress:
            return prompt
        compression = Compression(compress.method, compress.tokens)
        spec = self._spec(prompt, assignment)
        if spec and (ready or spec.path.exists()):
            artefact = StoredArtefact(compress.method, str(spec.path.resolve()))
            compression = replace(compression, artefact=artefact, checksum=self._checksum(spec))
        if compress.borrow:
            compression = replace(compression, source=self._lent_prefix(compress.borrow, assignment, ready))
        return replace(prompt, compression=compression)

    def answer_timed(self, cells: Sequence[Cell]) -> None:
        usage = self.models.usage
        for place, own in _by_place(cells).items():
            seconds_before = usage.seconds
            requests_before = usage.requests
            exchanges = [exchange for cell in own for exchange in cell.exchanges]
            self.models.complete(self.study.targets[place[0]], exchanges, place[1])
            self._seconds[place] += usage.seconds - seconds_before
            self._timed[place] += usage.requests - requests_before

    def described(self, manifest: Manifest, cells: Sequence[Cell]) -> Manifest:
        costs: dict[str, dict[str, PrefixCosts]] = defaultdict(dict)
        for (target, name), own in _by_place(cells).items():
            costs[target][name] = self._costs(own, manifest.costs.get(target, {}).get(name))
        return manifest.model_copy(update={"costs": dict(costs)})

    def _spec(self, prompt: FewShotPrompt, assignment: Assignment) -> ArtefactSpec | None:
        compress = assignment.variant.condition.compress
        if not compress or compress.method == "cut":
            return None
        return artefact_spec(compress, prompt, self.study.targets[assignment.target], self.prompter)

    def _checksum(self, spec: ArtefactSpec) -> str:
        if spec.path not in self._checksums:
            self._checksums[spec.path] = verified_checksum(spec, self.study.loaded.origin)
        return self._checksums[spec.path]

    def _lent_prefix(self, lender: str, borrower: Assignment, ready: bool) -> Prefix | None:
        lending = self._assignments[(borrower.target, lender), borrower.draw.number]
        prompt = self.prompter.prompt(lending) if self.prompter.runnable([lending]) else None
        if ready and not prompt:
            raise InputError(f"it borrows the gist of {lender}, which has no demonstrations yet.")
        return prompt.prefix if prompt else None

    def _costs(self, cells: Sequence[Cell], earlier: PrefixCosts | None) -> PrefixCosts:
        place = cells[0].assignment.place
        backend = self.models.backend(self.study.targets[place[0]])
        assert isinstance(backend, LocalBackend), "no other passes check_compression"
        prompts = [cell.exchanges[0].request.prompt for cell in cells]
        kept = fmean(backend.count_tokens([prompt])[0].shared for prompt in prompts)
        return PrefixCosts(
            seconds=self._seconds[place] + (earlier.seconds if earlier else 0),
            timed=self._timed[place] + (earlier.timed if earlier else 0),
            prefix_tokens=fmean(len(backend.prefix_tokens(prompt.prefix)) for prompt in prompts),
            kept_tokens=kept,
            cache_bytes=kept * backend.checkpoint.cache_values_per_token * (4 if backend.dtype == "float32" else 2),
        )


def _by_place(cells: Sequence[Cell]) -> dict[Place, list[Cell]]:
    grouped = defaultdict(list)
    for cell in cells:
        grouped[cell.assignment.place].append(cell)
    return grouped
