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
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from selfinstruct.core.types import Completion, Failure
from selfinstruct.models.local.jobs import Ending, Job
from selfinstruct.models.local.labels.tree import LabelTree, room_for
from selfinstruct.models.local.labels.vllm import Probes, watched_tokens
from selfinstruct.models.local.vllm import Vllm


def _end_process_group() -> NoReturn:
    sys.stderr.flush()
    os.killpg(os.getpid(), signal.SIGKILL)
    raise SystemExit


def _listen(pipe: Connection, inbox: "queue.SimpleQueue[bytes]") -> None:
    """Pass on the parent's messages. The pipe closes however it ends, even by `kill -9`, and the engine goes too."""
    with contextlib.suppress(EOFError, OSError):
        while True:
            inbox.put(pipe.recv_bytes())
    _end_process_group()


def _serve(pipe: Connection) -> None:
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, inbox), daemon=True).start()
    options, *settings = pickle.loads(inbox.get())
    import vllm

    ending = Vllm(*settings).ending  # made anew, since a tokenizer with code of its own cannot be sent

    engine = vllm.LLM(**options).llm_engine
    pipe.send("ready")
    running: dict[str, Job] = {}
    names = map(str, itertools.count())
    probes = Probes(engine, names, lambda job: _prompt(job, engine.model_config.dtype))
    while True:
        while not (running or probes.running) or not inbox.empty():
            for job in pickle.loads(inbox.get()):
                name = next(names)
                if failure := _submit(engine, name, job, ending):
                    pipe.send((job.index, failure))
                else:
                    running[name] = job
        for output in engine.step():
            if output.request_id in probes.running and (scored := probes.take(output)):
                pipe.send(scored)
            job = running.get(output.request_id)
            if job and (outcome := _outcome(job, output, ending)):
                del running[output.request_id]
                if not output.finished:
                    engine.abort_request([output.request_id])
                (response,) = output.outputs
                if not (job.decision and isinstance(outcome, Completion)):
                    pipe.send((job.index, outcome))
                elif scored := probes.submit(LabelTree(job, list(response.token_ids), outcome, ending), response):
                    pipe.send(scored)


def _submit(engine: Any, name: str, job: Job, ending: Ending) -> Failure | None:
    import vllm

    needed = len(job.tokens) + job.sampling.max_tokens + room_for(job.decision)
    limit = engine.model_config.max_model_len
    if needed > limit:
        return Failure("too long", f"it needs {needed:,} tokens, and the engine has memory for {limit:,}")
    parameters = vllm.SamplingParams(
        max_tokens=job.sampling.max_tokens,
        temperature=job.sampling.temperature,
        top_p=job.sampling.top_p,
        seed=job.seed if job.sampling.temperature else None,
        stop_token_ids=sorted(ending.end_tokens),
        logprob_token_ids=watched_tokens(job.decision, ending.tokenizer) if job.decision else None,
        detokenize=False,  # text and stop strings are `ending`'s job, as in the transformers backend
    )
    engine.add_request(name, _prompt(job, engine.model_config.dtype), parameters)
    return None


def _prompt(job: Job, dtype: Any) -> dict[str, Any]:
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


def _outcome(job: Job, output: Any, ending: Ending) -> Completion | Failure | None:
    (response,) = output.outputs
    tokens = list(response.token_ids)
    if tokens and (completion := ending.completion(job, tokens, output.num_cached_tokens)):
        return completion
    return Failure("engine", f"vLLM ended the request: {response.finish_reason}") if output.finished else None


if __name__ == "__main__":
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)
    try:
        _serve(Connection(descriptor))
    except BaseException:
        traceback.print_exc()
    _end_process_group()
