"""Compressed conditions in a run: their stand-ins, and what each prefix costs in tokens and memory."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from tqdm import tqdm

from selfinstruct.analysis.plan import PrefixCosts
from selfinstruct.core.errors import InputError, RunError, counted
from selfinstruct.core.rows import grouped
from selfinstruct.core.types import Compression, Prefix
from selfinstruct.methods.compression.artefacts import (
    ArtefactSpec,
    StoredArtefact,
    artefact_spec,
    file_name,
    recipe_hash,
    verified_checksum,
)
from selfinstruct.methods.compression.compact import Compacted, Fit
from selfinstruct.models.local.base import LocalBackend
from selfinstruct.models.local.transformers import Transformers
from selfinstruct.prompting.program import Program
from selfinstruct.runs.design import Assignment, Design
from selfinstruct.runs.evaluate import Cell
from selfinstruct.runs.prompter import Prompter
from selfinstruct.runs.rationales import write_rationales
from selfinstruct.runs.study import Study


class CompressedConditions:
    """A run's `Compressor`. Building one refuses a target that cannot serve a method."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self._folder = study.models.engines.cache_dir / "compression"
        self._checksums: dict[Path, str] = {}
        self._fits: dict[str, Fit] = {}  # by checksum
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
            program = prompter.program(assignment)
            if not program:
                raise RunError(f"Training cannot start without {self.study.demonstrator.writer.failures()}")
            if spec := self._spec(program, assignment):
                specs[spec.path] = spec
        return list(specs.values())

    def _spec(self, program: Program, assignment: Assignment) -> ArtefactSpec | None:
        """The artefact that an assignment needs, if it needs any."""
        compress = assignment.variant.condition.compress
        if not compress or compress.method in ("cut", "compact"):
            return None
        return artefact_spec(compress, program, self.study.targets[assignment.target], self.study)

    def applied(self, program: Program, assignment: Assignment, lent: Program | None, ready: bool) -> Program:
        compress = assignment.variant.condition.compress
        assert compress
        if compress.method == "compact":
            return self._compacted(program, compress.tokens, assignment)
        compression = Compression(compress.method, compress.tokens, source=lent.prefix if lent else None)
        spec = self._spec(program, assignment)
        if spec and (ready or spec.path.exists()):
            artefact = StoredArtefact(compress.method, str(spec.path.resolve()))
            compression = replace(compression, artefact=artefact, checksum=self._checksum(spec))
        return replace(program, compression=compression)

    def _compacted(self, program: Program, tokens: int, assignment: Assignment) -> Program:
        """The compacted prefix, identified by its recipe and not its file, so that a fully cached run fits nothing."""
        backend = self.study.models.backend(self.study.targets[assignment.target])
        assert isinstance(backend, Transformers), "no other passes check_compression"
        if len(backend.prefix_tokens(program.prefix)) <= tokens:
            return program
        fit = Fit.of(program, tokens, backend, self.study.pool)
        checksum = self.study.kept.checksums.get((assignment.place, program.prefix)) or recipe_hash(fit.recipe)
        self._fits[checksum] = fit
        artefact = Compacted(str(self._path(checksum).resolve()))
        return replace(program, compression=Compression("compact", tokens, artefact, checksum))

    def _path(self, checksum: str) -> Path:
        return self._folder / file_name("compact", checksum)

    def _missing(self, cells: Collection[Cell]) -> dict[Path, Fit]:
        """The fits that unanswered requests need."""
        missing = {}
        for cell in cells:
            checksum = cell.program.compression.checksum if cell.program.compression else ""
            if checksum in self._fits and not self._path(checksum).exists():
                requests = dict(zip(cell.keys, cell.requests, strict=True))
                if self.study.models.pending(cell.model, requests):
                    missing[self._path(checksum)] = self._fits[checksum]
        return missing

    def prepare(self, cells: Collection[Cell]) -> None:
        models = self.study.models
        missing = self._missing(cells)
        for path, fit in tqdm(missing.items(), "compact", unit="prefix", disable=not missing):
            models.hold(fit.backend)
            fit.save(path)
            if models.engines.cluster:  # its workers answer, and this process only fits
                fit.backend.close()

    def work_ahead(self, cells: Collection[Cell]) -> list[str]:
        fits = self._missing(cells).values()
        if not fits:
            return []
        sentence = f"`compact` first makes {counted(len(fits), 'fit')}, one for each draw's prefix."
        if all(fit.backend.device == "cpu" for fit in fits):
            minutes = max(1, round(sum(fit.cpu_seconds() for fit in fits) / 60))
            sentence += f" That takes about {counted(minutes, 'minute')} on this machine."
        if self.study.experiment.design and len(fits) > 1:
            sentence += " A larger `design.block` needs fewer fits."
        return [sentence]

    def kept_files(self, cells: Collection[Cell], earlier: Path) -> dict[str, bytes]:
        files = {}
        for own in grouped(cells, lambda cell: cell.place).values():
            compression = min(own, key=lambda cell: cell.draw).program.compression
            if compression and (path := _found(compression.checksum, [earlier, self._folder])):
                files[path.name] = path.read_bytes()
        return files

    def costs(self, cells: Collection[Cell]) -> PrefixCosts:
        backend = self.study.models.backend(next(iter(cells)).model)
        assert isinstance(backend, LocalBackend), "no other passes check_compression"
        prompts = [cell.requests[0].prompt for cell in cells]
        kept = fmean(backend.count_tokens([prompt])[0].shared for prompt in prompts)
        is_float32 = backend.dtype == "float32" and backend.model.quantization != "int8"
        return PrefixCosts(
            prefix_tokens=fmean(len(backend.prefix_tokens(prompt.prefix)) for prompt in prompts),
            kept_tokens=kept,
            cache_bytes=kept * backend.checkpoint.cache_values_per_token * (4 if is_float32 else 2),
        )

    def _checksum(self, spec: ArtefactSpec) -> str:
        if spec.path not in self._checksums:
            self._checksums[spec.path] = verified_checksum(spec, self.study.file.origin)
        return self._checksums[spec.path]


def with_its_fit(prefix: Prefix, folders: Sequence[Path]) -> tuple[Prefix, Path]:
    """A stored compacted prefix with its file, and that file's path, from the first of these folders that has it."""
    assert prefix.compression
    path = _found(prefix.compression.checksum, folders)
    if not path:
        raise InputError(
            "This draw's compacted prefix is neither in the run folder nor in the cache. Leave out --draw, "
            "or name the cache that the run used with --cache-dir."
        )
    return replace(prefix, compression=replace(prefix.compression, artefact=Compacted(str(path.resolve())))), path


def _found(checksum: str, folders: Sequence[Path]) -> Path | None:
    return next(filter(Path.is_file, (folder / file_name("compact", checksum) for folder in folders)), None)
