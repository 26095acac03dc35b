"""What a compressed condition needs trained, and whether it has been."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from selfinstruct.core.errors import InputError, listed
from selfinstruct.core.hashing import digest
from selfinstruct.core.text import differences
from selfinstruct.core.types import Compression, Example, Prefix, Sampling
from selfinstruct.corpus.load import fingerprint
from selfinstruct.experiment.grid import Variant
from selfinstruct.experiment.model import Model
from selfinstruct.methods.compression.artefacts import StoredArtefact, artefact_path, read_record
from selfinstruct.models.completer import Completer
from selfinstruct.prompting.layout import Layout
from selfinstruct.runs.demonstrations import Demonstrations
from selfinstruct.runs.study import Study

# These are in an artefact's record, so changing one leaves users' artefacts unfound.
_USUAL = {"soft": {"steps": 150, "lessons": 50}, "gist": {"steps": 600, "lessons": 150}}


@dataclass(frozen=True)
class Need:
    """One artefact. Its `record` names everything that it depends on."""

    model: Model
    record: dict[str, Any]
    path: Path
    layout: Layout
    sampling: Sampling
    prefix: Prefix
    demos: list[Example]


class Compressions:
    def __init__(self, study: Study, demos: Demonstrations, models: Completer) -> None:
        self.study, self.demos, self.models = study, demos, models
        self.variants = [variant for variant in study.variants if variant.condition.compress]
        self._data = fingerprint(study.corpus.pool) if self.variants else ""
        self._checksums: dict[Path, str] = {}
        for model in study.targets().values():
            for variant in self.variants:
                assert variant.condition.compress
                with study.blaming(variant):
                    models.backend(model).check_compression(variant.condition.compress.method)

    def needs(self) -> Iterator[Need]:
        for model in self.study.targets().values():
            for variant in self.variants:
                for seed in self.study.experiment.seeds:
                    if (variant.name, seed) in self.demos.by_cell and (need := self._need(model, variant, seed)):
                        yield need

    def applied(self, prefix: Prefix, model: Model, variant: Variant, seed: int, trained: bool) -> Prefix:
        """Unless it must be `trained`, a missing artefact gives a prefix that can be counted but not run."""
        if not (compress := variant.condition.compress):
            return prefix
        compression = Compression(compress.method, compress.tokens)
        if (need := self._need(model, variant, seed)) and (trained or need.path.exists()):
            compression = replace(
                compression,
                artefact=StoredArtefact(compress.method, str(need.path.resolve())),
                checksum=self._checksum(need),
            )
        if compress.borrow:
            lender = next(other for other in self.study.variants if other.name == compress.borrow)
            if (lender.name, seed) in self.demos.by_cell:
                compression = replace(compression, source=self._prefix(model, lender, seed)[1])
            elif trained:
                raise InputError(f"it borrows the gist of {lender.name}, which has no demonstrations yet.")
        return replace(prefix, compression=compression)

    def _prefix(self, model: Model, variant: Variant, seed: int) -> tuple[Layout, Prefix]:
        layout = Layout(self.study.wording(variant), self.models.backend(model).format(), model.demos_as)
        return layout, layout.prefix(variant.condition, self.demos.by_cell[variant.name, seed])

    def _need(self, model: Model, variant: Variant, seed: int) -> Need | None:
        compress, experiment = variant.condition.compress, self.study.experiment
        if not compress or compress.method == "cut":
            return None
        layout, prefix = self._prefix(model, variant, seed)
        generation = experiment.generation.overridden_by(model.generation).model_copy(update={"temperature": 0.0})
        identity = self.models.backend(model).identity()
        training = _USUAL[compress.method] | getattr(experiment.training, compress.method).model_dump(exclude_none=True)
        record = {
            "method": compress.method,
            "tokens": compress.tokens,
            "model": {key: identity[key] for key in ("model", "revision", "chat_template_kwargs")},
            "template": {
                "format": [layout.format, layout.demos_as],
                "item": layout.blank_item(self.study.corpus.items[0]),
                "task": self.study.task.spec.model_dump(exclude_defaults=True),
            },
            "data": self._data,
            "generation": generation.model_dump(include={"max_tokens", "stop"}),
            "training": training,
        }
        if compress.method == "soft":
            record["prefix"] = digest([prefix.turns, prefix.text])[:16]
        record = json.loads(json.dumps(record))
        sampling = generation.sampling(seed, layout.default_stop(self.study.corpus.items[0]))
        shown = self.study.draws[variant.name, seed]
        return Need(model, record, artefact_path(self.study.cache_dir, record), layout, sampling, prefix, shown)

    def _checksum(self, need: Need) -> str:
        if need.path not in self._checksums:
            if not need.path.exists():
                raise InputError(self._untrained(need))
            if changes := list(differences(read_record(need.path), need.record)):
                raise InputError(f"{need.path} was trained for something else ({listed(changes, 3)}). Delete it.")
            self._checksums[need.path] = hashlib.sha256(need.path.read_bytes()).hexdigest()
        return self._checksums[need.path]

    def _untrained(self, need: Need) -> str:
        others = need.path.parent.glob(f"{need.record['method']}-*.safetensors")
        nearest = min((list(differences(read_record(path), need.record)) for path in others), key=len, default=[])
        why = f" The nearest artefact does not match: {listed(nearest, 3)}." if nearest else ""
        command = f"selfinstruct gist train {self.study.loaded.origin}"
        return f"it is not trained for {need.model.title}.{why} Run `{command}` with the same flags."
