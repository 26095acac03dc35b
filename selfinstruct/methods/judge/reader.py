"""A frozen language model reads each rationale after its item and gold label."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm

from selfinstruct.core.errors import InputError
from selfinstruct.methods.judge.cases import Case
from selfinstruct.methods.judge.classifier import MAX_TOKENS
from selfinstruct.models.local.attention import tree_mask
from selfinstruct.models.local.transformers import Transformers
from selfinstruct.prompting.template import PromptTemplate

_MAX_ITEM_TOKENS = 512  # a longer item keeps its end
_PACK_TOKENS = 384
_DEPTH = 0.6  # of the layer whose states are kept; the last ones are mostly about the next token


class ReaderOutput(NamedTuple):
    surprisal: NDArray[np.float32]  # of each token, in nats
    state: NDArray[np.float32]  # the mean hidden state of its tokens


class Reader:
    def __init__(self, backend: Transformers, wording: PromptTemplate) -> None:
        self.backend = backend
        self.wording = wording
        self.model: Any = None if backend.checkpoint.is_encoder_decoder else backend.load()
        if not backend.bytes_per_token:
            why = "; ".join(backend.notes)
            raise InputError(f"{backend.model.model} cannot be the reader ({why}). Name a plain decoder model.")

    def read(self, cases: Sequence[Case]) -> list[ReaderOutput]:
        asked = [(self._lead(case), case.rationale) for case in cases]
        by_lead = defaultdict(list)
        for lead, rationale in dict.fromkeys(asked):
            by_lead[lead].append(rationale)
        found: dict[tuple[str, str], ReaderOutput] = {}
        encode = self.backend.tokenizer.encode
        for lead, rationales in tqdm(by_lead.items(), desc="reader", unit="item", mininterval=0.5, leave=False):
            tails = [encode(f" {text}.", add_special_tokens=False)[:MAX_TOKENS] for text in rationales]
            head = encode(lead)[-_MAX_ITEM_TOKENS:]
            readings = [reading for pack in _packs(tails) for reading in self._read_pack(head, pack)]
            found |= zip(((lead, text) for text in rationales), readings, strict=True)
        return [found[key] for key in asked]

    def _lead(self, case: Case) -> str:
        """A demonstration that gives its answer first, up to where the rationale begins."""
        render = self.wording.render
        example = case.example
        response = render("response", example, label=example.label, rationale="\0", answer="first")
        return f"{render('item', example)}\n{render('cue')} " + response.partition("\0")[0].rstrip()

    @torch.inference_mode()
    def _read_pack(self, head: list[int], tails: list[list[int]]) -> list[ReaderOutput]:
        """Read several rationales (`tails`) in one pass, so that their item (`head`) is computed once."""
        model = self.model
        sizes = [len(tail) for tail in tails]
        tokens = torch.tensor([*head, *(token for tail in tails for token in tail)])
        positions, visible = tree_mask(len(head), tails)
        mask = torch.zeros(visible.shape, dtype=model.dtype).masked_fill(~visible, torch.finfo(model.dtype).min)
        before = torch.arange(len(head), len(tokens)) - 1
        before[positions[len(head) :] == len(head)] = len(head) - 1
        output = model(
            input_ids=tokens[None].to(model.device),
            attention_mask=mask[None, None].to(model.device),
            position_ids=positions[None].to(model.device),
            logits_to_keep=before.to(model.device),
            output_hidden_states=True,
            use_cache=False,
        )
        wanted = tokens[len(head) :].to(model.device)
        surprisal = torch.nn.functional.cross_entropy(output.logits[0].float(), wanted, reduction="none").cpu()
        states = output.hidden_states[round(_DEPTH * (len(output.hidden_states) - 1))][0, len(head) :].float().cpu()
        parts = zip(surprisal.split(sizes), states.split(sizes), strict=True)  # type: ignore[no-untyped-call]
        return [ReaderOutput(own.numpy(), state.mean(0).numpy()) for own, state in parts]


def _packs(tails: list[list[int]]) -> Iterator[list[list[int]]]:
    pack: list[list[int]] = []
    for tail in tails:
        if pack and sum(map(len, pack)) + len(tail) > _PACK_TOKENS:
            yield pack
            pack = []
        pack.append(tail)
    yield pack
