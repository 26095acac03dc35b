"""The vLLM backend. The engine lives in a child process, since only its exit is sure to free the GPU."""

import contextlib
import itertools
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from multiprocessing import Pipe
from typing import Any

import psutil

from selfinstruct.core.errors import InputError, RunError, log, require_extra
from selfinstruct.core.text import shortened
from selfinstruct.core.types import Request, Sampling
from selfinstruct.experiment.model import VLLM_OPTIONS
from selfinstruct.models.backend import Outcome
from selfinstruct.models.local.base import LocalBackend
from selfinstruct.models.local.jobs import Job

_JOBS_IN_ENGINE = 2048
_JOBS_BESIDE_PROBES = 256  # a probe waits behind them all, and must find its response still in the prefix cache
_CPU_BLOCK_TOKENS = 32  # only whole blocks are cached, and with its own 128 much of a prefix is computed again
_SECONDS_BETWEEN_NOTICES = 30
_SECONDS_TO_EXIT = 120
# A hybrid model's block holds a recurrent state, and so hundreds of tokens. Each running request needs such blocks.
_HYBRID_OPTIONS = {"prefix_match_unit": 16, "max_num_seqs": 128}
_PRIMER = -1  # the index of a job that only fills the prefix cache
_ENGINE_PROGRAM = ["-m", "selfinstruct.models.local.vllm_engine"]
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
            self._engine = self._start(self._options())
            context = self._engine.context_length
            if context < (self.context_length() or 0):
                self._note(f"vLLM has memory for a context of {context:,} tokens, of {self.context_length():,}")
        return self._engine

    def _start(self, options: dict[str, Any]) -> "_Engine":
        """Only once the weights are loaded does vLLM know how many recurrent states fit. It then names the number."""
        engine = _Engine(self.model.title)
        try:
            engine.start((options, self.pinned_model()))
        except BaseException as error:
            advice = re.search(r"lower max_num_seqs to at most (\d+)", engine.log())
            engine.stop()
            if not (isinstance(error, RunError) and advice) or self.model.max_num_seqs:
                raise
            fitting = int(advice[1]) * 3 // 4  # the memory that is left differs a little from start to start
            if not 0 < fitting < options.get("max_num_seqs", sys.maxsize):
                raise
            self._note(f"vLLM has memory for few recurrent states, so it starts again with max_num_seqs {fitting}")
            return self._start(options | {"max_num_seqs": fitting})
        return engine

    def generate(self, requests: Sequence[Request]) -> Iterator[Outcome]:
        jobs = _with_primers(self.jobs(requests)) if self.checkpoint.is_hybrid else self.jobs(requests)
        compressions = (request.prompt.prefix.compression for request in requests)
        if not self._takes_embeddings and any(each and each.artefact for each in compressions):
            self.close()  # a Ray worker's replica learns of them only now
            self._takes_embeddings = True
        try:
            engine = self.load()
            at_once = _JOBS_BESIDE_PROBES if any(request.decision for request in requests) else _JOBS_IN_ENGINE
            engine.send(list(itertools.islice(jobs, at_once)))
            unanswered = len(requests)
            while unanswered:
                index, outcome = engine.receive()
                if index != _PRIMER:
                    unanswered -= 1
                    yield index, outcome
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
            **(_HYBRID_OPTIONS if self.checkpoint.is_hybrid else {}),
            **self.model.model_dump(include=VLLM_OPTIONS, exclude_none=True),
        }


def _with_primers(jobs: Iterator[Job]) -> Iterator[Job]:
    """vLLM keeps a recurrent state only near a prompt's end, so each shared prefix goes first as a prompt itself."""
    for prefix, alike in itertools.groupby(jobs, lambda job: job.tokens[: job.shared]):
        first, *second = itertools.islice(alike, 2)
        if prefix and second:
            tokens = first.tokens[: first.shared + 1]  # the state is kept before a prompt's last token
            yield replace(first, index=_PRIMER, tokens=tokens, sampling=Sampling(max_tokens=1), decision=None)
        yield from itertools.chain([first], second, alike)  # noqa: B031


class _Engine:
    """The child process, and the pipe to it."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.output = tempfile.TemporaryFile()  # noqa: SIM115
        self._logged = 0  # bytes of `output`
        self.pipe, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", *_ENGINE_PROGRAM, str(theirs.fileno())],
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

    def start(self, settings: Any) -> None:
        """Wait for the engine to be ready, and say meanwhile what it is doing."""
        self.send(settings)
        began = last_notice = time.monotonic()
        while self.process.poll() is None and not self.pipe.poll(1):
            self._pass_on_log()
            if time.monotonic() - last_notice > _SECONDS_BETWEEN_NOTICES:
                last_notice = time.monotonic()
                latest = self.log().strip().rpartition("\n")[2]
                log.info("vLLM is still starting, after %.0f s. %s", last_notice - began, shortened(latest, 160))
        self.context_length = int(self.receive())

    def receive(self) -> Any:
        with contextlib.suppress(EOFError, OSError):
            while self.process.poll() is None or self.pipe.poll():
                self._pass_on_log()
                if self.pipe.poll(1):
                    return self.pipe.recv()
        self._pass_on_log()
        lines = self.log().splitlines()
        causes = [line for line in lines if "Error:" in line][:3] or lines[-3:]
        raise RunError("\n".join([f"{self.title}: the vLLM engine died (--debug shows its log).", *causes]))

    def log(self) -> str:
        return self._output_from(0).decode(errors="replace")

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
        """End the whole group, and wait: the GPU's memory belongs to vLLM's own children, until they have exited."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        deadline = time.monotonic() + _SECONDS_TO_EXIT
        while any(_is_running_in(self.process.pid, pid) for pid in psutil.pids()):
            if time.monotonic() > deadline:
                log.warning("%s: vLLM's processes have not exited, and may still hold the GPU's memory.", self.title)
                break
            time.sleep(0.02)
        self.pipe.close()
        self.output.close()


def _is_running_in(group: int, pid: int) -> bool:
    """A zombie has freed its memory once its last thread has gone. In a container, nothing may ever reap it."""
    try:
        if os.getpgid(pid) != group:
            return False
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except (OSError, psutil.Error):
        return False
