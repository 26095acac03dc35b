"""For each item, the pool's most similar rows."""

import threading
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from selfinstruct.core.errors import InputError, RunError, require_extra
from selfinstruct.core.types import Demonstration, Example
from selfinstruct.experiment.condition import Condition
from selfinstruct.models.completer import Completer
from selfinstruct.prompting.ablations import corrupted
from selfinstruct.prompting.helper import HelperSpec, RationaleWriter
from selfinstruct.prompting.pool import Pool
from selfinstruct.tasks.base import Task

_SIMILARITIES_AT_ONCE = 5_000_000
_EMBEDDED_AT_ONCE = 64


class Retrieval:
    """Gives new items their demonstrations, as one condition of a run gave them to its own. Any thread may call it."""

    def __init__(
        self,
        task: Task,
        rows: Sequence[Example],
        condition: Condition,
        embeddings: str | None,
        rationales: dict[str, str | None],
        seed: int,
    ) -> None:
        """`rationales` are by a row's key, with None for a row that can get none."""
        self.task = task
        self.condition = condition
        self.rationales = rationales
        self.seed = seed
        self.helper: tuple[HelperSpec, RationaleWriter] | None = None  # writes for the rows that have no rationale yet
        self._retriever = Retriever(Pool(rows, task.labels), embeddings)
        self._unusable = {key for key, rationale in rationales.items() if rationale is None}
        self._searching = threading.Lock()
        self._writing = threading.Lock()

    def demonstrations(self, items: Sequence[Example], models: Completer) -> list[list[Demonstration]]:
        """Each item's demonstrations. A row for which no rationale can be had is replaced by the next nearest."""
        found: dict[str, list[Example]] = {}
        waiting = items
        while waiting:
            with self._searching:
                nearest = self._retriever.nearest(waiting, self.condition, frozenset(self._unusable))
                found |= {item.id: examples for item, examples in zip(waiting, nearest, strict=True)}
            self._write([example for item in waiting for example in found[item.id]], models)
            waiting = [item for item in waiting if any(row.key in self._unusable for row in found[item.id])]
        return [self._shown(found[item.id]) for item in items]

    def _write(self, examples: Sequence[Example], models: Completer) -> None:
        unwritten = [example for example in examples if example.key not in self.rationales]
        if not (self.helper and unwritten):
            return
        spec, writer = self.helper
        with self._writing:
            jobs = [writer.job(spec, example) for example in unwritten]
            writer.write(models)
            if writer.hopeless or any(job.request_failed for job in jobs):
                failures = writer.failures()
                writer.forget_failed_requests()
                raise RunError(f"The rows cannot be labelled without {failures}")
            self._unusable |= {job.example.key for job in jobs if job.rationale is None}
            self.rationales |= {job.example.key: job.rationale for job in jobs}

    def _shown(self, examples: Sequence[Example]) -> list[Demonstration]:
        demos = [
            Demonstration(row, self.task.shown_label(row.label), self.rationales.get(row.key) or None, "pool")
            for row in examples
        ]
        return corrupted(demos, self.condition.corrupt, self.task, self.seed)


class Retriever:
    """Ranks by the cosine of TF-IDF vectors, or of a named model's embeddings."""

    def __init__(self, pool: Pool, model: str | None) -> None:
        self.pool = pool
        self.rows = sorted(pool.examples, key=lambda row: row.key)  # so that ties do not follow the file's order
        self._vectorizer = _Embedder(model) if model else _tf_idf()
        self._positions = {row.key: position for position, row in enumerate(self.rows)}
        labels = np.array([row.label for row in self.rows])
        self._classes = [np.flatnonzero(labels == label) for label in pool.labels]
        self._clusters = np.array([hash(row.cluster) for row in self.rows])

    @cached_property
    def _vectors(self) -> Any:
        """A column of length 1 for each row. It is made once, as items may come one at a time."""
        columns = _normalized(self._vectorizer.fit_transform([_text(row) for row in self.rows])).T
        return columns if isinstance(columns, np.ndarray) else columns.tocsr()

    def nearest(
        self, items: Sequence[Example], condition: Condition, without: Collection[str] = ()
    ) -> Iterator[list[Example]]:
        """Each item's demonstrations, with the most similar last. None is of its cluster, or has a key in `without`."""
        from sklearn.utils.extmath import safe_sparse_dot

        self.pool.total(condition)
        groups = [np.arange(len(self.rows))]
        if condition.examples is None and self.pool.labels:  # `shots` counts for each class
            groups = self._classes
        barred = [self._positions[key] for key in without if key in self._positions]
        vectors = self._vectors
        step = max(1, _SIMILARITIES_AT_ONCE // len(self.rows))
        for start in range(0, len(items), step):
            some = items[start : start + step]
            asked = _normalized(self._vectorizer.transform([_text(item) for item in some]))
            similarities = safe_sparse_dot(asked, vectors, dense_output=True)
            for item, row in zip(some, similarities, strict=True):
                row[barred] = -np.inf
                row[self._clusters == hash(item.cluster)] = -np.inf
                row[self._positions.get(item.key, [])] = -np.inf  # a new row may be one of the pool's
                chosen = np.concatenate([_best(row, group, condition.size) for group in groups])
                if np.isinf(row[chosen]).any():
                    raise InputError(f"the pool has too few rows to retrieve for {item.id}, outside its own cluster.")
                yield [self.rows[position] for position in chosen[np.argsort(row[chosen], kind="stable")]]


def _best(similarities: NDArray[np.float64], among: NDArray[np.intp], count: int) -> NDArray[np.intp]:
    own = similarities[among]
    candidates = np.flatnonzero(own >= np.partition(own, -count)[-count])
    return among[candidates[np.argsort(-own[candidates], kind="stable")[:count]]]


def _normalized(vectors: Any) -> Any:
    from sklearn.preprocessing import normalize

    return normalize(vectors)


def _text(example: Example) -> str:
    return "\n".join([*example.inputs.values(), *example.options])


def _tf_idf() -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    # A word, or a single character of a script that has no spaces.
    return TfidfVectorizer(
        token_pattern=r"[\u2e80-\u9fff\u0e00-\u0eff]|[^\W\u2e80-\u9fff\u0e00-\u0eff]+|\S", sublinear_tf=True
    )


class _Embedder:
    """An encoder's mean over a text's tokens, with the methods of scikit-learn's vectorizers."""

    def __init__(self, name: str) -> None:
        require_extra("local", "Choosing demonstrations by `embeddings`")
        from transformers import AutoModel

        from selfinstruct.models.local.encoder import load_encoder

        self.tokenizer, self.model = load_encoder(name, AutoModel, "an embedding model")
        if not self.tokenizer.pad_token:
            raise InputError(f"{name} is no embedding model. Name one such as sentence-transformers/all-MiniLM-L6-v2.")

    def transform(self, texts: Sequence[str]) -> NDArray[np.float32]:
        import torch

        means = []
        for start in range(0, len(texts), _EMBEDDED_AT_ONCE):
            some = texts[start : start + _EMBEDDED_AT_ONCE]
            tokens = self.tokenizer(some, padding=True, truncation=True, max_length=512, return_tensors="pt")
            with torch.inference_mode():
                states = self.model(**tokens).last_hidden_state
            mask = tokens["attention_mask"].unsqueeze(-1)
            means.append(((states * mask).sum(1) / mask.sum(1)).numpy())
        return np.concatenate(means)

    fit_transform = transform
