"""The vLLM backend. The engine lives in a child process, since only its exit is sure to free the GPU."""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from multiprocessing import Pipe
from typing import Any

from selfinstruct.core.errors import InputError, RunError, log, require_extra
from selfinstruct.core.text import shortened
from selfinstruct.core.types import Request
from selfinstruct.experiment.model import VLLM_OPTIONS
from selfinstruct.models.backend import Outcome
from selfinstruct.models.local.base import LocalBackend

_JOBS_IN_ENGINE = 2048
_JOBS_BESIDE_PROBES = 256  # a probe waits behind them all, and must find its response still in the prefix cache
_CPU_BLOCK_TOKENS = 32  # only whole blocks are cached, and with its own 128 much of a prefix is computed again
_SECONDS_BETWEEN_NOTICES = 30
_ENGINE_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",  # it needs a compiler at start-up, and greedy or seeded requests never use it
    "PYTHONUNBUFFERED": "1",
}


class Vllm(LocalBackend):
    _engine: "_Engine | None" = None
    _takes_embeddings = False

    def identity(self) -> dict[str, Any]:
        return super().identity() | self.model.model_dump(include={"quantization", "kv_cache_dtype"}, exclude_none=True)

    def check_access(self) -> None:
        require_extra("vllm", self.model.title)
        if self.checkpoint.is_encoder_decoder:
            raise InputError(f"{self.model.title}: it is an encoder-decoder. Use transformers:{self.model.model}.")

    def check_compression(self, method: str) -> None:
        if method in ("compact", "gist"):
            raise InputError(
                f"{self.model.title} cannot serve {method}, since vLLM takes no ready keys and values. "
                f"Use `method: soft`, or transformers:{self.model.model}."
            )
        self._takes_embeddings |= method == "soft"

    def load(self) -> "_Engine":
        if not self._engine:
            log.info("Starting vLLM with %s (%s). Its first start can take minutes.", self.model.model, self.dtype)
            _ = self.tokenizer  # a tokenizer that cannot be loaded is reported from here, with its cause
            self._engine = _Engine(self.model.title)
            self._engine.send((self._options(), self.pinned_model()))
            context = self._engine.started()
            if context < (self.context_length() or 0):
                self._note(f"vLLM has memory for a context of {context:,} tokens, of {self.context_length():,}")
        return self._engine

    def generate(self, requests: Sequence[Request]) -> Iterator[Outcome]:
        jobs = self.jobs(requests)
        compressions = (request.prompt.prefix.compression for request in requests)
        if not self._takes_embeddings and any(each and each.artefact for each in compressions):
            self.close()  # a Ray worker's replica learns of them only now
            self._takes_embeddings = True
        try:
            engine = self.load()
            at_once = _JOBS_BESIDE_PROBES if any(request.decision for request in requests) else _JOBS_IN_ENGINE
            engine.send(list(itertools.islice(jobs, at_once)))
            for _ in requests:
                yield engine.receive()
                if job := next(jobs, None):
                    engine.send([job])
        except BaseException:
            self.close()  # it still holds jobs that nobody will collect
            raise

    def close(self) -> None:
        if self._engine:
            self._engine.stop()
            self._engine = None

    def _options(self) -> dict[str, Any]:
        return {
            "model": self.checkpoint.name_for_vllm(),
            "revision": self.checkpoint.commit,
            "dtype": self.dtype,
            "trust_remote_code": self.permissions.remote_code,
            "max_model_len": self.model.max_model_len or -1,  # the longest that fits
            "enable_prefix_caching": True,
            "generation_config": "vllm",  # not the checkpoint's sampling defaults
            "skip_tokenizer_init": True,
            "language_model_only": True,  # a multimodal model would otherwise need the tokenizer to start
            "enable_prompt_embeds": self._takes_embeddings,
            **({"block_size": _CPU_BLOCK_TOKENS} if self.device == "cpu" else {}),
            **self.model.model_dump(include=VLLM_OPTIONS, exclude_none=True),
        }


class _Engine:
    """The child process, and the pipe to it."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.output = tempfile.TemporaryFile()  # noqa: SIM115
        self._logged = 0  # bytes of `output`
        self.pipe, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "selfinstruct.models.local.vllm_engine", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self.output,
                stderr=subprocess.STDOUT,
                env=_ENGINE_ENVIRONMENT | dict(os.environ),
                start_new_session=True,  # one group holds the engine and all its workers
            )

    def send(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # `receive` reports a dead engine
            self.pipe.send(message)

    def started(self) -> int:
        """Wait for the engine to be ready, and say meanwhile what it is doing. Returns its context length."""
        began = last_notice = time.monotonic()
        while self.process.poll() is None and not self.pipe.poll(1):
            self._pass_on_log()
            if time.monotonic() - last_notice > _SECONDS_BETWEEN_NOTICES:
                last_notice = time.monotonic()
                latest = self._output_from(0).decode(errors="replace").strip().rpartition("\n")[2]
                log.info("vLLM is still starting, after %.0f s. %s", last_notice - began, shortened(latest, 160))
        return int(self.receive())

    def receive(self) -> Any:
        with contextlib.suppress(EOFError, OSError):
            while self.process.poll() is None or self.pipe.poll():
                self._pass_on_log()
                if self.pipe.poll(1):
                    return self.pipe.recv()
        self._pass_on_log()
        lines = self._output_from(0).decode(errors="replace").splitlines()
        causes = [line for line in lines if "Error:" in line][:3] or lines[-3:]
        raise RunError("\n".join([f"{self.title}: the vLLM engine died (--debug shows its log).", *causes]))

    def _pass_on_log(self) -> None:
        whole_lines, newline, _ = self._output_from(self._logged).rpartition(b"\n")
        self._logged += len(whole_lines + newline)
        for line in whole_lines.decode(errors="replace").splitlines():
            log.debug("%s", line)

    def _output_from(self, start: int) -> bytes:
        """The engine writes at this file's position, so reading must not move it."""
        descriptor = self.output.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size - start, start)

    def stop(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.pipe.close()
        self.output.close()
