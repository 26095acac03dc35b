"""What a resumed run keeps: its items, blocks, demonstrations and artefacts, whichever release drew them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from selfinstruct.core.types import Place, Prefix
from selfinstruct.corpus.split import Placed
from selfinstruct.runs.folder import RunFolder

Ids = Sequence[str]


@dataclass(frozen=True)
class Kept:
    """What is kept from the earlier run, which for a new run is nothing.

    The current split and draws supply the rest.
    """

    rows: Placed = field(default_factory=Placed)
    block: int | None = None  # the size of its blocks
    demo_seeds: Mapping[tuple[int, str], int] = field(default_factory=dict)  # by seed and cluster
    drawn: Mapping[int, Mapping[str, Ids]] = field(default_factory=dict)  # by demo seed and condition
    retrieved: Mapping[tuple[str, int, str], Ids] = field(default_factory=dict)  # by condition, seed and item
    pool_hash: str = ""  # its trained artefacts are known by this
    checksums: Mapping[tuple[Place, Prefix], str] = field(default_factory=dict)  # of what stood in for each prefix

    @classmethod
    def of(cls, folder: RunFolder) -> Self:
        """What to keep from an earlier run. One that has no responses starts afresh."""
        record = folder.read() if folder.exists else None
        if not (record and record.responses):
            return cls()
        manifest = record.manifest
        demo_seeds = {(draw.seed, item.cluster): draw.demo_seed for draw in record.draws for item in draw.items}
        drawn: dict[int, dict[str, Ids]] = defaultdict(dict)
        retrieved = {}
        in_pool = {row.id for row in record.helper} | {row.id for row, _ in folder.pool(manifest)}
        ids_of: dict[int, Ids] = {}  # the trials of a draw share one list of demonstrations
        for trial in record.trials:
            ids = ids_of.get(id(trial.demos))
            if ids is None:
                ids = ids_of[id(trial.demos)] = [demo.example.id for demo in trial.demos]
                in_pool.update(ids)
            condition = manifest.conditions[trial.condition]
            if trial.responses and condition.retrieves:
                retrieved[trial.condition, trial.seed, trial.item.id] = ids
            elif trial.responses and condition.is_drawn:
                drawn[demo_seeds.get((trial.seed, trial.item.cluster), trial.seed)][trial.condition] = ids
        entrants = manifest.search.entrants if manifest.search else []
        in_pool.update(*(entrant.ids for entrant in entrants))
        rows = Placed([item.id for item in record.items], in_pool, manifest.data.split or {})
        block = manifest.design.block if manifest.design else None
        prefixes = ((trial.place, response.prompt.prefix) for trial, response in record.responses if response.prompt)
        checksums = {
            (place, replace(prefix, compression=None)): prefix.compression.checksum
            for place, prefix in prefixes
            if prefix.compression
        }
        return cls(rows, block, demo_seeds, dict(drawn), retrieved, manifest.data.demos.sha256, checksums)
