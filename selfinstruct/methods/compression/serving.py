"""Compressed conditions in a run: their stand-ins, and what each prefix costs in tokens and memory."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from selfinstruct.core.errors import RunError
from selfinstruct.core.manifest import PrefixCosts
from selfinstruct.core.types import Compression
from selfinstruct.methods.compression.artefacts import ArtefactSpec, StoredArtefact, artefact_spec, verified_checksum
from selfinstruct.models.local.base import LocalBackend
from selfinstruct.prompting.prompt import FewShotPrompt
from selfinstruct.runs.design import Assignment, Design
from selfinstruct.runs.prompter import Cell, Prompter
from selfinstruct.runs.rationales import write_rationales
from selfinstruct.runs.study import Study


class CompressedConditions:
    """A run's `Compressor`. Building one refuses a target that cannot serve a method."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self._checksums: dict[Path, str] = {}
        for model in study.targets.values():
            for variant in study.variants:
                if variant.condition.compress:
                    with study.file.errors_at(variant):
                        study.models.backend(model).check_compression(variant.condition.compress.method)

    def specs(self, design: Design) -> list[ArtefactSpec]:
        """Each artefact that a design needs, once. The helper writes the rationales that they show."""
        prompter = Prompter(self.study, design.assignments())
        specs = {}
        for assignment in write_rationales(self.study, design, design.assignments()):
            prompt = prompter.prompt(assignment)
            if not prompt:
                raise RunError(f"Nothing is trained, for want of {self.study.demonstrator.writer.failures()}")
            if spec := self._spec(prompt, assignment):
                specs[spec.path] = spec
        return list(specs.values())

    def _spec(self, prompt: FewShotPrompt, assignment: Assignment) -> ArtefactSpec | None:
        """The artefact that an assignment needs, if it needs any."""
        compress = assignment.variant.condition.compress
        if not compress or compress.method == "cut":
            return None
        return artefact_spec(compress, prompt, self.study.targets[assignment.target], self.study)

    def applied(
        self, prompt: FewShotPrompt, assignment: Assignment, lent: FewShotPrompt | None, ready: bool
    ) -> FewShotPrompt:
        compress = assignment.variant.condition.compress
        assert compress
        compression = Compression(compress.method, compress.tokens, source=lent.prefix if lent else None)
        spec = self._spec(prompt, assignment)
        if spec and (ready or spec.path.exists()):
            artefact = StoredArtefact(compress.method, str(spec.path.resolve()))
            compression = replace(compression, artefact=artefact, checksum=self._checksum(spec))
        return replace(prompt, compression=compression)

    def costs(self, cells: Sequence[Cell]) -> PrefixCosts:
        backend = self.study.models.backend(self.study.targets[cells[0].assignment.target])
        assert isinstance(backend, LocalBackend), "no other passes check_compression"
        prompts = [cell.requests[0].prompt for cell in cells]
        kept = fmean(backend.count_tokens([prompt])[0].shared for prompt in prompts)
        return PrefixCosts(
            prefix_tokens=fmean(len(backend.prefix_tokens(prompt.prefix)) for prompt in prompts),
            kept_tokens=kept,
            cache_bytes=kept * backend.checkpoint.cache_values_per_token * (4 if backend.dtype == "float32" else 2),
        )

    def _checksum(self, spec: ArtefactSpec) -> str:
        if spec.path not in self._checksums:
            self._checksums[spec.path] = verified_checksum(spec, self.study.file.origin)
        return self._checksums[spec.path]
