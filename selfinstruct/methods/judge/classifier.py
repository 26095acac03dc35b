"""The `masked` score: an encoder that names the label from a rationale alone, with the label words masked."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from tqdm import tqdm

from selfinstruct.core.errors import InputError
from selfinstruct.core.hashing import shuffle, stable_hash
from selfinstruct.methods.judge.cases import Case
from selfinstruct.models.local.encoder import load_encoder
from selfinstruct.models.local.hardware import choose_device
from selfinstruct.tasks.answers.labels import LETTER
from selfinstruct.tasks.base import Task

MAX_TOKENS = 128
_BATCH_SIZE = 32
_BATCHES_SORTED_TOGETHER = 8  # sorting by length saves padding, but length correlates with the label
_LEARNING_RATE = 7e-5
_ENDING = re.compile(r"(?<=[a-z]{4})(?:ment|ation|ion|ory|ity|ive|ing|ed|es|e|s|y)$")
_LONG_STEM = 5  # from here on, whatever begins like a label is taken for one
_USUAL_ENDINGS = "(?:s|es|e|ed|ing|y|ly|ies|ive|ion|ment)?"


class Classifier:
    def __init__(self, source: str | Path, task: Task) -> None:
        """`source` is a pretrained encoder, which gets a new head, or a folder that `save` wrote."""
        self.labels = list(task.labels)
        self.pattern = label_pattern(task)
        torch.manual_seed(0)
        self.tokenizer, self.model = load_encoder(
            source,
            transformers.AutoModelForSequenceClassification,
            "a classifier",
            id2label=dict(enumerate(self.labels)),
            ignore_mismatched_sizes=True,
        )
        if not (self.tokenizer.mask_token and self.tokenizer.pad_token):
            raise InputError(f"{source}: it has no mask token. Name a model of the BERT family.")
        self.model.to(choose_device(None)).eval()

    def train(self, cases: Sequence[Case], epochs: int) -> None:
        tokens = self._tokens([case.rationale for case in cases])
        labels = torch.tensor([self.labels.index(case.example.label) for case in cases], device=self.model.device)
        batches = [batch for epoch in range(epochs) for batch in _shuffled_batches(tokens, epoch)]
        self.model.get_input_embeddings().requires_grad_(False)  # a third of the weights, and few of them ever seen
        weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        optimizer = torch.optim.AdamW(weights, lr=_LEARNING_RATE, fused=True)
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
        for batch in tqdm(_chunks(by_length, _BATCH_SIZE), desc="masked", unit="batch", mininterval=0.5, leave=False):
            result[batch] = self._logits([tokens[row] for row in batch]).softmax(-1).cpu().numpy()
        return result

    def gold(self, cases: Sequence[Case]) -> NDArray[np.float64]:
        """The probability of each case's gold label."""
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
    groups = _chunks(shuffle(len(tokens), "row", epoch), _BATCH_SIZE * _BATCHES_SORTED_TOGETHER)
    batches = []
    for group in groups:
        by_length = sorted(group, key=lambda row: len(tokens[row]))
        batches += _chunks(by_length, _BATCH_SIZE)
    return sorted(batches, key=lambda batch: stable_hash("batch", epoch, batch[0]))


def label_pattern(task: Task) -> re.Pattern[str]:
    """Matches any form of a label, with a "non-" or an "an" before it, which would give the label away."""
    aliases = task.spec.labels or {}
    inflections = getattr(task, "inflections", {})
    names = {
        name.lower()
        for label in task.labels
        for name in (label, *(a for a in aliases.get(label, ()) if not a.isdigit()), *inflections.get(label, ()))
    }
    forms = "|".join(_forms(name) for name in sorted(names, key=lambda name: (-len(name), name)))
    return re.compile(rf"(?P<article>\ban\s+)?(?:{forms})", re.IGNORECASE)


def _forms(name: str) -> str:
    *words, last = re.split(r"(?<=\w)[\s_-]+(?=\w)", name)
    stem = _ENDING.sub("", last)
    ending = ""
    if re.search("[a-z]$", stem):
        ending = f"{LETTER}*" if len(stem) >= _LONG_STEM else _USUAL_ENDINGS
    body = r"[\s_-]*".join([*map(re.escape, words), f"(?:{re.escape(last)}|{re.escape(stem)}){ending}"])
    left = f"(?<!{LETTER})(?:(?:non|un)-?)?" if re.match(LETTER, name[0]) else ""
    return left + body + (f"(?!{LETTER})" if re.match(LETTER, name[-1]) else "")


def masked(text: str, pattern: re.Pattern[str], mask: str) -> str:
    return pattern.sub(lambda found: f"a {mask}" if found["article"] else mask, text)
