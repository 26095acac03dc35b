"""The study's score: an encoder that names the label from a masked rationale alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from tqdm import tqdm

from selfinstruct.core.errors import InputError, first_line
from selfinstruct.core.hashing import shuffle, stable_hash
from selfinstruct.methods.judge.cases import Case
from selfinstruct.methods.judge.masking import label_pattern, masked
from selfinstruct.models.local.hardware import choose_device
from selfinstruct.tasks.base import Task

MAX_TOKENS = 128
_BATCH = 32
_BATCHES_SORTED_TOGETHER = 8  # like lengths save padding, but lengths tell of labels, so a batch must not be too even
_RATE = 7e-5


class Classifier:
    def __init__(self, source: str | Path, task: Task) -> None:
        """`source` is a pretrained encoder, which gets a new head, or a folder that `save` wrote."""
        self.labels = list(task.labels)
        self.pattern = label_pattern(task)
        torch.manual_seed(0)
        try:
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
            self.model = transformers.AutoModelForSequenceClassification.from_pretrained(
                source,
                id2label=dict(enumerate(self.labels)),
                ignore_mismatched_sizes=True,
                trust_remote_code=False,
                dtype="float32",
            )
        except Exception as error:  # the hub's client and the loaders raise many unrelated kinds
            raise InputError(f"{source}: cannot be loaded as a classifier: {first_line(error)}") from error
        if not (self.tokenizer.mask_token and self.tokenizer.pad_token):
            raise InputError(f"{source}: it has no mask token. Name a model of the BERT family.")
        self.model.to(choose_device(None)).eval()

    def train(self, cases: Sequence[Case], epochs: int) -> None:
        tokens = self._tokens([case.rationale for case in cases])
        labels = torch.tensor([self.labels.index(case.example.label) for case in cases], device=self.model.device)
        batches = [batch for epoch in range(epochs) for batch in _shuffled_batches(tokens, epoch)]
        self.model.get_input_embeddings().requires_grad_(False)  # a third of the weights, and few of them ever seen
        weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        optimizer = torch.optim.AdamW(weights, lr=_RATE, fused=True)
        schedule = transformers.get_linear_schedule_with_warmup(optimizer, len(batches) // 16, len(batches))
        self.model.train()
        for batch in tqdm(batches, desc="classifier", unit="step", mininterval=0.5):
            loss: Any = torch.nn.functional.cross_entropy(self._logits([tokens[row] for row in batch]), labels[batch])
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        self.model.eval()

    @torch.inference_mode()
    def probabilities(self, rationales: Sequence[str]) -> NDArray[np.float64]:
        """A row for each rationale, and a column for each label."""
        tokens = self._tokens(rationales)
        by_length = sorted(range(len(tokens)), key=lambda row: len(tokens[row]))
        result = np.empty((len(tokens), len(self.labels)))
        for batch in tqdm(_chunks(by_length, _BATCH), desc="masked", unit="batch", mininterval=0.5, leave=False):
            result[batch] = self._logits([tokens[row] for row in batch]).softmax(-1).cpu().numpy()
        return result

    def gold(self, cases: Sequence[Case]) -> NDArray[np.float64]:
        rows = {text: row for row, text in enumerate(dict.fromkeys(case.rationale for case in cases))}
        known = self.probabilities(list(rows))
        return np.array([known[rows[case.rationale], self.labels.index(case.example.label)] for case in cases])

    def accuracy(self, cases: Sequence[Case]) -> float:
        named = self.probabilities([case.rationale for case in cases]).argmax(axis=1)
        return float(np.mean([self.labels[n] == case.example.label for n, case in zip(named, cases, strict=True)]))

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def _tokens(self, rationales: Sequence[str]) -> list[list[int]]:
        texts = [masked(text, self.pattern, self.tokenizer.mask_token) for text in rationales]
        return list(self.tokenizer(texts, truncation=True, max_length=MAX_TOKENS)["input_ids"]) if texts else []

    def _logits(self, tokens: list[list[int]]) -> Any:
        return self.model(**self.tokenizer.pad({"input_ids": tokens}, return_tensors="pt").to(self.model.device)).logits


def _chunks(rows: list[int], size: int) -> list[list[int]]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _shuffled_batches(tokens: list[list[int]], epoch: int) -> list[list[int]]:
    groups = _chunks(shuffle(len(tokens), "row", epoch), _BATCH * _BATCHES_SORTED_TOGETHER)
    batches = []
    for group in groups:
        by_length = sorted(group, key=lambda row: len(tokens[row]))
        batches += _chunks(by_length, _BATCH)
    return sorted(batches, key=lambda batch: stable_hash("batch", epoch, batch[0]))
