"""The child process of the vLLM backend: jobs in, and each outcome out as it finishes."""

import contextlib
import itertools
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from collections import Counter
from dataclasses import replace
from functools import lru_cache
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from selfinstruct.core.types import Decision, Failure
from selfinstruct.models.local.checkpoint import Checkpoint
from selfinstruct.models.local.jobs import Detokenizer, Job
from selfinstruct.models.local.label_probs import LabelTree, Node, continuation, label_room

_MOST_TOKEN_IDS = 128  # whose log-probabilities vLLM gives for one request


class _Server:
    """Feeds vLLM's engine, and sends each job's outcome down the pipe.

    A response brings the labels' probabilities at each of its own tokens. Every other node of a label tree takes a
    probe: a one-token request, most of which is in the prefix cache.
    """

    def __init__(self, engine: Any, detokenizer: Detokenizer, pipe: Connection) -> None:
        self.engine = engine
        self.detokenizer = detokenizer
        self.pipe = pipe
        self.names = map(str, itertools.count())
        self.jobs: dict[str, Job] = {}  # by request name, as the probes are
        self.probes: dict[str, tuple[LabelTree, Node]] = {}
        self.awaited: Counter[LabelTree] = Counter()

    def submit(self, job: Job) -> None:
        needed = len(job.tokens) + job.sampling.max_tokens + label_room(job.decision)
        limit = self.engine.model_config.max_model_len
        if needed > limit:
            problem = f"it needs {needed:,} tokens, and the engine has memory for {limit:,}"
            self.pipe.send((job.index, Failure("too long", problem)))
            return
        name = self._add_request(
            job,
            max_tokens=job.sampling.max_tokens,
            temperature=job.sampling.temperature,
            top_p=job.sampling.top_p,
            seed=job.seed if job.sampling.temperature else None,
            stop_token_ids=sorted(self.detokenizer.end_tokens),
            logprob_token_ids=_label_tokens(job.decision, self.detokenizer.tokenizer) if job.decision else None,
        )
        self.jobs[name] = job

    def _add_request(self, job: Job, **sampling: Any) -> str:
        import vllm

        name = next(self.names)
        # Text and stop strings are left to our detokenizer, as in the transformers backend.
        parameters = vllm.SamplingParams(detokenize=False, **sampling)
        self.engine.add_request(name, _prompt(job, self.engine.model_config.dtype), parameters)
        return name

    def step(self) -> None:
        for output in self.engine.step():
            if output.request_id in self.jobs:
                self._advance(self.jobs[output.request_id], output)
            elif output.request_id in self.probes:
                tree, node = self.probes.pop(output.request_id)
                tree.record(node, _log_probs(output.outputs[0], 0))
                self.awaited[tree] -= 1
                self._send_if_done(tree)

    def _advance(self, job: Job, output: Any) -> None:
        (response,) = output.outputs
        tokens = list(response.token_ids)
        completion = self.detokenizer.completion(job, tokens, output.num_cached_tokens) if tokens else None
        if not (completion or output.finished):
            return
        del self.jobs[output.request_id]
        if not output.finished:
            self.engine.abort_request([output.request_id])
        if completion and job.decision:
            self._score_labels(LabelTree(job, tokens, completion, self.detokenizer), response)
        else:
            outcome = completion or Failure("engine", f"vLLM ended the request: {response.finish_reason}")
            self.pipe.send((job.index, outcome))

    def _score_labels(self, tree: LabelTree, response: Any) -> None:
        """Record what the response brought, and probe for the rest."""
        written = [*tree.job.tokens, *response.token_ids]
        for node, branches in tree.branches.items():
            context = [*tree.stem, *node]
            is_passed = len(context) < len(written) and written[: len(context)] == context
            known = _log_probs(response, len(context) - len(tree.job.tokens)) if is_passed else {}
            tree.record(node, known)
            missing = sorted(branches - known.keys())
            for start in range(0, len(missing), _MOST_TOKEN_IDS):
                probe = replace(tree.job, tokens=context)
                wanted = missing[start : start + _MOST_TOKEN_IDS]
                name = self._add_request(probe, max_tokens=1, temperature=0, logprob_token_ids=wanted)
                self.probes[name] = tree, node
                self.awaited[tree] += 1
        self._send_if_done(tree)

    def _send_if_done(self, tree: LabelTree) -> None:
        if not self.awaited[tree]:
            del self.awaited[tree]
            unscored = Failure("engine", "vLLM gave no log-probabilities for the labels")
            self.pipe.send((tree.job.index, tree.completion() if tree.is_scored else unscored))


@lru_cache(maxsize=64)
def _label_tokens(decision: Decision, tokenizer: Any) -> list[int]:
    """The tokens whose probabilities a response should bring: those of the labels as they are usually spelt."""
    spellings = [space + label for space in (" ", "") for label in decision.labels]
    tokens = dict.fromkeys(token for spelt in spellings for token in continuation(tokenizer, spelt))
    return list(tokens)[:_MOST_TOKEN_IDS]


def _log_probs(response: Any, position: int) -> dict[int, float]:
    entries = response.logprobs[position] if response.logprobs else {}
    return {token: entry.logprob for token, entry in entries.items()}


def _prompt(job: Job, dtype: Any) -> dict[str, Any]:
    """A job's tokens as vLLM takes them, with a soft prompt's embeddings in place of its placeholders."""
    if not (job.learned and job.learned.compression and job.learned.compression.artefact):
        return {"prompt_token_ids": job.tokens}
    soft = job.learned.compression.artefact.embeddings()
    embeddings = soft.new_zeros((len(job.tokens), soft.shape[1]), dtype=dtype)
    embeddings[: job.shared] = soft
    return {
        "prompt_embeds": embeddings,
        "prompt_token_ids": [max(0, token) for token in job.tokens],
        "prompt_is_token_ids": [token >= 0 for token in job.tokens],  # the engine embeds these itself
    }


def _serve(pipe: Connection) -> None:
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, inbox), daemon=True).start()
    options, model = pickle.loads(inbox.get())
    import vllm

    # Made anew, since a tokenizer with code of its own cannot be pickled.
    detokenizer = Detokenizer(Checkpoint(model, options["trust_remote_code"]))
    server = _Server(vllm.LLM(**options).llm_engine, detokenizer, pipe)
    pipe.send(server.engine.model_config.max_model_len)
    while True:
        while not (server.jobs or server.probes) or not inbox.empty():
            for job in pickle.loads(inbox.get()):
                server.submit(job)
        server.step()


def _listen(pipe: Connection, inbox: "queue.SimpleQueue[bytes]") -> None:
    """Pass on the parent's messages. The pipe closes however it ends, even by `kill -9`, and the engine goes too."""
    with contextlib.suppress(EOFError, OSError):
        while True:
            inbox.put(pipe.recv_bytes())
    _end_process_group()


def _end_process_group() -> NoReturn:
    sys.stderr.flush()
    os.killpg(os.getpid(), signal.SIGKILL)
    raise SystemExit


def main() -> NoReturn:
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)
    try:
        _serve(Connection(descriptor))
    except BaseException:
        traceback.print_exc()
    _end_process_group()


if __name__ == "__main__":
    main()
