"""One of DSPy's optimisers on one task. It runs in DSPy's own environment, and `benchmarks.search` serves its model."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.managers import BaseManager
from typing import Any

import dspy
from dspy.lm15 import Message, Request, Response, Usage
from dspy.utils.exceptions import AdapterParseError

CANDIDATES = 10  # of the random search, with the three that it always tries
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
HELPER_TOKENS = 300
THREADS = 128
CONNECTING = threading.Lock()


class Unparsed(str):
    """The whole of a reply that DSPy could not parse."""


class LenientAdapter(dspy.ChatAdapter):
    """The adapter whose format this small model follows best. With the default one, it often copies a placeholder.

    Where DSPy cannot parse a reply, and would ask again or fail, our scorer gets the whole reply.
    """

    def parse(self, signature: type[dspy.Signature], completion: str) -> dict[str, Any]:
        try:
            return super().parse(signature, completion)
        except AdapterParseError:
            return dict.fromkeys(signature.output_fields, Unparsed(completion))


@dataclass
class Engine:
    """Sends DSPy's requests to our engine, which counts them by `role`."""

    host: Any
    role: str

    def complete(self, request: Request) -> Response:
        turns = [("system", request.system)] if request.system else []
        turns += [(message.role, message.text) for message in request.messages]
        with CONNECTING:  # each thread has its own connection, and the host loses some if many open at once
            str(self.host)
        text = self.host.complete(self.role, turns, request.config.max_tokens, request.config.temperature)
        return Response(id=None, model=self.role, message=Message.assistant(text), finish_reason="stop", usage=Usage())


def optimised(optimiser: str, task: dict[str, Any], metric: Any, helper: dspy.BaseLM) -> dspy.Module:
    signature = dspy.Signature(f"{', '.join(task['inputs'])} -> answer", task["instruction"])
    program = dspy.ChainOfThought(signature) if task["reasons"] else dspy.Predict(signature)
    pool, dev = (examples(task, split) for split in ("pool", "dev"))
    requests = task["requests"]
    if optimiser == "random search":
        search = dspy.BootstrapFewShotWithRandomSearch(metric, num_candidate_programs=CANDIDATES - 3)
        return search.compile(program, trainset=pool, valset=dev[: requests // CANDIDATES])
    if optimiser == "MIPROv2":
        mipro = dspy.MIPROv2(metric, prompt_model=helper, auto="light" if requests < 1500 else "medium")
        # The program is one predictor, so its source code would tell the helper nothing.
        return mipro.compile(program, trainset=pool, valset=dev[: requests // 6], program_aware_proposer=False)
    from sentence_transformers import SentenceTransformer

    embedder = dspy.Embedder(SentenceTransformer(EMBEDDER).encode, caching=False)
    return dspy.KNNFewShot(task["neighbours"], pool, embedder, max_bootstrapped_demos=0).compile(program)


def examples(task: dict[str, Any], split: str) -> list[dspy.Example]:
    return [dspy.Example(**row).with_inputs(*task["inputs"]) for row in task[split]]


def main(port: str, key: str, name: str, optimiser: str) -> None:
    BaseManager.register("host")
    manager: Any = BaseManager(("127.0.0.1", int(port)), key.encode())
    manager.connect()
    host = manager.host(name, optimiser)
    task = host.task()

    def model(role: str, max_tokens: int = task["max_tokens"]) -> dspy.BaseLM:
        return dspy.BaseLM(role, temperature=0, max_tokens=max_tokens, cache=False, engine=Engine(host, role))

    def metric(example: dspy.Example, prediction: dspy.Prediction, trace: object = None) -> bool:
        if trace is not None and isinstance(prediction.answer, Unparsed):  # it would become a demonstration
            return False
        return bool(host.is_right(str(prediction.answer), example.answer))

    dspy.configure(lm=model("target"), adapter=LenientAdapter(), num_threads=THREADS)
    program = optimised(optimiser, task, metric, model("helper", HELPER_TOKENS))
    dspy.configure(lm=model("test"))
    with ThreadPoolExecutor(THREADS) as threads:
        answers = list(threads.map(lambda example: program(**example.inputs()).answer, examples(task, "test")))
    unparsed = sum(isinstance(answer, Unparsed) for answer in answers)
    print(json.dumps({"version": dspy.__version__, "answers": answers, "unparsed": unparsed}))


if __name__ == "__main__":
    main(*sys.argv[1:])
