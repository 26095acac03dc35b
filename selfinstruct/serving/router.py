"""A program as a function: called with one item's inputs, it gives the answer. This is what `load` returns."""

import asyncio
import os
import threading
import weakref
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from selfinstruct.core.errors import InputError, RunError, listed
from selfinstruct.core.types import Completion, Example, Request
from selfinstruct.corpus.items import ItemReader, UnusableRow
from selfinstruct.corpus.tables.formats import one_row
from selfinstruct.models.completer import Completer
from selfinstruct.models.token_limits import with_limit
from selfinstruct.runs.evaluate import Evaluator
from selfinstruct.serving.deployment import Deployment, Prediction


class Router:
    """Call it with an item's inputs as keywords, as in `router(subject="…", body="…")`. Any thread may call it."""

    def __init__(self, deployment: Deployment, caches: bool) -> None:
        self.condition = deployment.saved.condition
        self.target = deployment.saved.target
        self._deployment = deployment
        self._program = deployment.program
        self._connection = deployment.connection
        self._caches = caches
        self._local_model = threading.Lock()
        concurrency = self._connection.target.concurrency
        self._threads = cache(lambda process: ThreadPoolExecutor(concurrency))  # a fork inherits no threads
        weakref.finalize(self, self._connection.engines.close)

    def __call__(self, /, **inputs: Any) -> Prediction:
        """Ask the target. A request that still fails after its retries raises `RunError`."""
        item = self._item(inputs)
        with self._models("target", "helper") as models:
            (trial,) = self._deployment.trials([item], Evaluator(models))
        for failure in trial.failures.values():
            raise RunError(f"{self.target}: {failure.message}")
        return Prediction.of(trial)

    async def acall(self, /, **inputs: Any) -> Prediction:
        """Call the target from asyncio. Up to the target's `concurrency` calls are sent at a time."""
        return await asyncio.wrap_future(self._threads(os.getpid()).submit(self, **inputs))

    def request(self, /, **inputs: Any) -> Request:
        """What would be sent: the `prompt`, with the `sampling` settings and any `response_format`."""
        item = self._item(inputs)
        with self._models("helper") as models:
            ((program, _),) = self._program.for_items([item], models)
        request = program.request(item)
        if request.prompt.prefix.compression:
            raise InputError(
                f"{self.condition} uses a compressed prompt, which cannot be written as text. Call the loaded program "
                "instead."
            )
        return with_limit(request, program.learned_limit)

    def messages(self, /, **inputs: Any) -> list[dict[str, str]]:
        """The chat messages that would be sent, for a client of your own."""
        return self.request(**inputs).prompt.messages

    def read(self, reply: str | None, /, **inputs: Any) -> str | None:
        """The answer in a reply that you got yourself, or None if it gives none."""
        if not isinstance(reply, str | None):
            raise InputError(f"`read` takes the text of a reply, and not a {type(reply).__name__}.")
        item = self._item(inputs)
        prefix = self._program.request(item).prompt.prefix
        return self._program.reader.read(Completion(reply or ""), item, prefix).predicted

    def save(self, folder: str | Path) -> Path:
        """Save the program to a folder, which `load` and `predict` accept instead of the run folder."""
        saved = self._deployment.saved
        if saved.retrieval and self._program.retrieval:  # a helper may have written more rationales since
            retrieval = saved.retrieval.model_copy(update={"rationales": dict(self._program.retrieval.rationales)})
            saved = saved.model_copy(update={"retrieval": retrieval})
        path = Path(folder).expanduser()
        saved.save(path, self._deployment.files)
        return path

    def __repr__(self) -> str:
        return f"<Router: {self._deployment}>"

    def _item(self, inputs: Mapping[str, Any]) -> Example:
        """The inputs are read as a table's row is, so that they give the prompt that `predict` sends."""
        task = self._program.task
        row = dict(inputs)
        table = one_row(row, "The call")
        needed = {name: task.column_names(name) for name in task.inputs}
        needed |= {name: (name,) for name in task.spec.options or ()}
        for name, names in needed.items():
            if not table.find(names):
                given = listed(row) or "none"
                raise InputError(f"The input {name!r} is missing. The inputs are {listed(needed)}; given: {given}.")
        reader = ItemReader(table, task)
        try:
            texts, options = reader.with_options(1, row, reader.inputs(1, row))
        except UnusableRow as fault:
            raise InputError(f"The call has {fault}. The inputs are {listed(needed)}.") from None
        return self._deployment.clustered(Example("the call", texts, "", options=options.texts), row)

    @contextmanager
    def _models(self, *roles: str) -> Iterator[Completer]:
        """A completer for this one call. The models of these roles are checked first, and a local one takes turns."""
        backends = self._connection.checked(*roles)
        models = Completer(self._connection.engines, self._caches, shows_progress=False)
        with ExitStack() as held, closing(models.cache):
            if not all(backend.remote for backend in backends):
                held.enter_context(self._local_model)
            yield models
