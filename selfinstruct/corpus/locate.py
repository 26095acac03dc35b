"""Open a data source: a file, a frame or a named set. A set is sought locally, then in the cache, then online."""

import glob
import itertools
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from selfinstruct.core.errors import InputError, first_line, log, suggest
from selfinstruct.core.files import replacing
from selfinstruct.corpus.known import KNOWN_SETS, KnownSet
from selfinstruct.corpus.tables.formats import read_frame, read_table
from selfinstruct.corpus.tables.table import Table

_SET_AND_SPLIT = re.compile(r"(\w[\w.-]+|bbh/[\w-]+):([\w.-]+)")
_HUB_SET = re.compile(r"hf:((?:\w[\w.-]*/)?\w[\w.-]*(?::\w[\w.-]*)?):(\w[\w.-]*)")


@dataclass(frozen=True)
class DataSources:
    data_dir: Path | None
    cache_dir: Path
    locate: Callable[[str], Path] = Path
    frames: Mapping[str, Any] = field(default_factory=dict)
    encoding: str | None = None  # of the files that are named by path

    def known(self, source: str) -> KnownSet | None:
        """The known set that a source names, with or without a split. A file of that name comes first."""
        return None if self.locate(source).is_file() else KNOWN_SETS.get(source.partition(":")[0])

    def open(self, source: str, expected: Collection[str] = ()) -> Table:
        if source in self.frames:
            return read_frame(self.frames[source], source)
        path = self.locate(source)
        named = None if path.is_file() else _set_and_split(source)
        if not named:
            return read_table(path, expected, self.encoding)
        name, split = named
        if self.data_dir and not self.data_dir.is_dir():
            raise InputError(f"--data-dir {self.data_dir}: there is no such folder.")
        copy = self._local(f"{name.replace(':', '/')}/{glob.escape(split)}.*")
        if copy:
            return read_table(copy, expected)
        if source.startswith("hf:"):
            return read_table(self._from_hub(name, name, split), expected)
        return self._open_known(name, split, expected)

    def _open_known(self, name: str, split: str, expected: Collection[str]) -> Table:
        if name not in KNOWN_SETS:
            raise InputError(f"{name}:{split}: there is no data set {name!r}. {suggest(name, KNOWN_SETS)}")
        known = KNOWN_SETS[name]
        if split == "dev" and "validation" in known.splits:
            return self.open(f"{name}:validation", expected)
        if split not in known.splits:
            raise InputError(f"{name}:{split}: {name} has no split {split!r}. {suggest(split, known.splits)}")
        if known.hub:
            return read_table(self._from_hub(name, known.hub, split), expected)
        files = known.files[split]
        paths = [self._published(name, split, f"{known.url}/{file}", sha256) for file, sha256 in files.items()]
        if split in known.readers:
            return known.readers[split](*paths)
        tables = [read_table(path, expected) for path in paths]
        if len(tables) == 1:
            return tables[0]
        rows = itertools.chain.from_iterable(table.rows for table in tables)
        return replace(tables[0], origin=f"{name}:{split}", rows=rows)

    def _local(self, *patterns: str) -> Path | None:
        """The first file in the data folder that fits one of the patterns."""
        if self.data_dir:
            for pattern in patterns:
                if copies := sorted(self.data_dir.glob(pattern)):
                    return copies[0]
        return None

    def _published(self, name: str, split: str, url: str, sha256: str | None) -> Path:
        """A copy under the publisher's own file name, or else a download."""
        folder = name.partition("/")[0]
        file = url.rpartition("/")[2]
        stem, _, ending = file.rpartition(".")
        patterns = [f"{folder}/**/{file}"]
        if stem not in ("train", "dev", "test"):  # outside its set's folder, test.csv may be any set's
            patterns += [file, f"*/{file}"]
        if copy := self._local(*patterns, f"{folder}/**/{stem}.head*.{ending}"):
            return copy
        path = self.cache_dir / "data" / name / file
        if not path.exists():
            try:
                download(url, sha256, path)
            except DownloadError as error:
                advice = _where_to_put(name, split)
                raise InputError(f"Cannot download {url}: {error}. Save it as {path}, or {advice}") from error
        return path

    def _from_hub(self, name: str, hub: str, split: str) -> Path:
        """Fetch a split once. Parquet keeps its class names, so later runs need no network."""
        repository, _, config = hub.partition(":")
        path = self.cache_dir / "data" / "hub" / repository / (config or "default") / f"{split}.parquet"
        if path.exists():
            return path
        import datasets
        from huggingface_hub import HfApi

        # An `hf:` source shares its copy with the known set of the same id, so it is pinned too.
        revision = next((known.revision for known in KNOWN_SETS.values() if known.hub == hub), None)
        log.info("Downloading %s, split %s.", repository, split)
        try:
            HfApi().dataset_info(repository, revision=revision, timeout=10)  # fails at once, unlike load_dataset
            rows = datasets.load_dataset(repository, config or None, split=split, revision=revision)
        except Exception as error:  # the hub's client raises many unrelated kinds
            cause = first_line(error).rstrip(".")
            advice = _where_to_put(name.replace(":", "/"), split)
            raise InputError(f"Cannot load {repository} from the hub: {cause}. Check the name, or {advice}") from error
        with replacing(path) as draft:
            rows.to_parquet(draft)
        return path


class DownloadError(Exception):
    """Why a file could not be fetched."""


def download(url: str, sha256: str | None, path: Path) -> None:
    """Fetch one published file, whole and verified, or not at all."""
    import pooch

    pooch.get_logger().setLevel("WARNING")
    with tqdm(desc=path.name, total=1, unit="B", unit_scale=True) as bar:
        downloader = pooch.HTTPDownloader(progressbar=bar, timeout=10)
        try:
            pooch.retrieve(url, sha256, path.name, path.parent, downloader=downloader)
        except OSError as error:
            raise DownloadError(error) from error
        except ValueError as error:
            raise DownloadError("it arrived cut off or changed (its SHA-256 differs)") from error


def _set_and_split(source: str) -> tuple[str, str] | None:
    """The two parts of a source that names a set, or None for a path."""
    if source in KNOWN_SETS:
        known = KNOWN_SETS[source]
        if len(known.splits) > 1:
            raise InputError(f"{source}: name a split, such as {source}:{known.test}.")
        return source, known.test
    if re.fullmatch(r"bbh(?:/[\w-]+)?", source):
        tasks = [name for name in KNOWN_SETS if name.startswith("bbh/")]
        raise InputError(f"{source}: name a task of BIG-Bench Hard as bbh/TASK. {suggest(source, tasks)}")
    match = _HUB_SET.fullmatch(source)
    if source.startswith("hf:") and not match:
        raise InputError(f"{source}: write hf:OWNER/NAME:SPLIT or hf:OWNER/NAME:CONFIG:SPLIT.")
    match = match or _SET_AND_SPLIT.fullmatch(source)
    return (match[1], match[2]) if match else None


def _where_to_put(name: str, split: str) -> str:
    return f"put a copy at DIR/{name}/{split}.csv (or .jsonl, .parquet) and pass --data-dir DIR."
