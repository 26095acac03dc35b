"""Open a source: a local copy first, then the cache, then a download."""

import glob
import itertools
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from selfinstruct.core.errors import InputError, first_line, log, suggest
from selfinstruct.core.files import replacing
from selfinstruct.corpus.download import DownloadError, download
from selfinstruct.corpus.known import KNOWN_SETS, PublishedFile
from selfinstruct.corpus.tables.binary import read_frame
from selfinstruct.corpus.tables.formats import read_table
from selfinstruct.corpus.tables.table import Table

_SET_AND_SPLIT = re.compile(r"(\w[\w.-]+):([\w.-]+)")
_HUB_SET = re.compile(r"hf:((?:\w[\w.-]*/)?\w[\w.-]*(?::\w[\w.-]*)?):(\w[\w.-]*)")


@dataclass(frozen=True)
class DataSources:
    data_dir: Path | None
    cache_dir: Path
    locate: Callable[[str], Path] = Path
    frames: Mapping[str, Any] = field(default_factory=dict)

    def open(self, source: str, expected: Collection[str] = ()) -> Table:
        if source in self.frames:
            return read_frame(self.frames[source], source)
        first, *rest = (read_table(path, expected) for path in self._paths(source))
        if not rest:
            return first
        rows = itertools.chain(first.rows, *(table.rows for table in rest))
        return replace(first, origin=source, rows=rows)

    def _paths(self, source: str) -> list[Path]:
        path = self.locate(source)
        if path.is_file():
            return [path]
        if source in KNOWN_SETS:
            raise InputError(f"{source}: name a split, such as {source}:{KNOWN_SETS[source].splits[-1]}.")
        match = _HUB_SET.fullmatch(source) or _SET_AND_SPLIT.fullmatch(source)
        if source.startswith("hf:") and not _HUB_SET.fullmatch(source):
            raise InputError(f"{source}: write hf:OWNER/NAME:SPLIT or hf:OWNER/NAME:CONFIG:SPLIT.")
        if not match:
            return [path]
        name, split = match.groups()
        if self.data_dir and not self.data_dir.is_dir():
            raise InputError(f"--data-dir {self.data_dir}: there is no such folder.")
        if copies := self._local(f"{name.replace(':', '/')}/{glob.escape(split)}.*"):
            return copies[:1]
        if source.startswith("hf:"):
            return [self._from_hub(name, name, split)]
        if name not in KNOWN_SETS:
            raise InputError(f"{source}: there is no data set {name!r}. {suggest(name, KNOWN_SETS)}")
        known = KNOWN_SETS[name]
        if split not in known.splits:
            raise InputError(f"{source}: {name} has no split {split!r}. {suggest(split, known.splits)}")
        if known.hub:
            return [self._from_hub(name, known.hub, split)]
        return [self._published(name, split, file) for file in known.files[split]]

    def _local(self, pattern: str) -> list[Path]:
        return sorted(self.data_dir.glob(pattern)) if self.data_dir else []

    def _published(self, name: str, split: str, file: PublishedFile) -> Path:
        if copies := self._local(file.name) or self._local(f"*/{file.name}"):
            return copies[0]
        path = self.cache_dir / "data" / name / file.name
        if not path.exists():
            try:
                download(file.url, file.sha256, path)
            except DownloadError as error:
                advice = _where_to_put(name, split)
                raise InputError(f"Cannot download {file.url}: {error}. Save it as {path}, or {advice}") from error
        return path

    def _from_hub(self, name: str, hub: str, split: str) -> Path:
        """Fetch a split once. Parquet keeps its class names, so later runs need no network."""
        repository, _, config = hub.partition(":")
        path = self.cache_dir / "data" / "hub" / repository / (config or "default") / f"{split}.parquet"
        if path.exists():
            return path
        import datasets
        from huggingface_hub import HfApi

        log.info("Downloading %s, split %s.", repository, split)
        try:
            HfApi().dataset_info(repository, timeout=10)  # fails at once, where load_dataset would retry
            rows = datasets.load_dataset(repository, config or None, split=split)
        except Exception as error:  # the hub's client raises many unrelated kinds
            cause = first_line(error).rstrip(".")
            advice = _where_to_put(name.replace(":", "/"), split)
            raise InputError(f"Cannot load {repository} from the hub: {cause}. Check the name, or {advice}") from error
        with replacing(path) as draft:
            rows.to_parquet(draft)
        return path


def _where_to_put(name: str, split: str) -> str:
    return f"put a copy at DIR/{name}/{split}.csv (or .jsonl, .parquet) and pass --data-dir DIR."
