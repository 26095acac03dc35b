"""The backends that are in use, with one local model in memory at a time."""

from pathlib import Path

from selfinstruct.core.types import Request
from selfinstruct.experiment.model import Model
from selfinstruct.experiment.schema import Budget
from selfinstruct.models import make_backend
from selfinstruct.models.backend import Backend, Permissions
from selfinstruct.models.budget import Spending
from selfinstruct.models.served import ServedModels
from selfinstruct.models.token_limits import TokenLimit
from selfinstruct.models.workers import Cluster, Workers


class Engines:
    """Several completers may share these, and so share the budget and what is learned of each model."""

    def __init__(self, cache_dir: Path, permissions: Permissions, budget: Budget, cluster: Cluster | None) -> None:
        self.cache_dir = cache_dir
        self.permissions = permissions
        self.cluster = cluster
        self.spending = Spending(budget)
        self.served = ServedModels()
        self._backends: dict[str, Backend] = {}
        self._token_limits: dict[tuple[Backend, int], TokenLimit] = {}
        self._loaded: tuple[Backend, Backend | Workers] | None = None

    def backend(self, model: Model) -> Backend:
        """The backend for a model. Equal settings share a backend, so a helper that is also the target loads once."""
        settings = model.model_dump_json(exclude={"name", "generation", "demos_as"})
        if settings not in self._backends:
            self._backends[settings] = make_backend(model, self.permissions, self.cache_dir)
        return self._backends[settings]

    def token_limit(self, backend: Backend, request: Request) -> TokenLimit:
        """The learned token limit for this model.

        A helper's requests have lower limits, which are tracked separately.
        """
        kind = backend, request.sampling.max_tokens
        if kind not in self._token_limits:
            self._token_limits[kind] = TokenLimit(request.sampling.max_tokens, request.learned_limit)
        return self._token_limits[kind]

    def engine(self, backend: Backend) -> Backend | Workers:
        """What generates for this backend: itself, or its replicas. Any other model leaves memory first."""
        if backend.remote:  # it has `concurrency` in place of workers
            return backend
        if not self._loaded or not self.is_loaded(backend):
            self.unload()
            engine = Workers(backend, self.cluster) if self.cluster else backend
            self._loaded = backend, engine
        return self._loaded[1]

    def is_loaded(self, backend: Backend) -> bool:
        return bool(self._loaded and self._loaded[0] is backend)

    def unload(self) -> None:
        if self._loaded:
            self._loaded[1].close()
            self._loaded = None

    def close(self) -> None:
        self.unload()
        for backend in self._backends.values():
            if backend.remote:
                backend.close()
