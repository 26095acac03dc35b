"""What `load` costs for one message, in CPU time, with retrieval from Banking77's pool of 10,003 rows.

The scripted server runs in a process of its own, so only the client's work is counted.
"""

import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection

import openai
import pandas

import selfinstruct
from tests.server import Server

MESSAGES = 300
CONDITIONS = {"8 retrieved": {"examples": 8, "choose": "similar"}, "8 fixed": {"examples": 8}}


def serve(pipe: Connection) -> None:
    with Server() as server:
        server.answer = lambda body: "The answer is card_arrival."
        pipe.send(server.model())
        pipe.recv()


def milliseconds(calls: list[Callable[[], object]]) -> float:
    """The median CPU time of these calls."""
    times = []
    for call in calls:
        started = time.process_time()
        call()
        times.append(time.process_time() - started)
    return 1000 * statistics.median(times)


def main() -> None:
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(theirs,), daemon=True).start()
    model = ours.recv()
    client = openai.OpenAI(base_url=model["base_url"], api_key="none")
    texts = list(selfinstruct.data("banking77:test").examples.text.sample(MESSAGES, random_state=0))
    with tempfile.TemporaryDirectory() as folder:
        experiment = {"data": {"source": "banking77", "limit": 16}, "target": model, "conditions": CONDITIONS}
        run = selfinstruct.run(experiment, out=f"{folder}/run", cache_dir=folder)
        rows = []
        for name in CONDITIONS:
            started = time.process_time()
            router = selfinstruct.load(run, condition=name)
            loading = 1000 * (time.process_time() - started)
            ask = partial(client.chat.completions.create, model="scripted")
            asked = [partial(ask, messages=router.messages(text=text)) for text in texts]
            row = {
                "demonstrations": name,
                "load": loading,
                "messages": milliseconds([partial(router.messages, text=text) for text in texts]),
                "a call": milliseconds([partial(router, text=text) for text in texts]),
                "the SDK's own call": milliseconds(list(asked)),
            }
            rows.append(row)
    print(pandas.DataFrame(rows).round(2).to_string(index=False))


if __name__ == "__main__":
    main()
