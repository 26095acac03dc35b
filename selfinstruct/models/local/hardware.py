"""Choose the device, number type and batch limits, and find how much memory is free."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from selfinstruct.core.errors import InputError, log

_INT8_CACHE_BYTES = 800 * 2**20  # a soft limit, since whoever uses 8 bits is likely to be short of memory


def choose_device(asked: str | None) -> str:
    import torch

    gpus = usable_gpus()
    usable = ["cuda"] if 0 in gpus else []
    usable += [f"cuda:{index}" for index in gpus]
    usable += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if asked != "cpu" and torch.cuda.device_count() and not gpus:
        log.warning("This build of torch cannot use the GPU. Update the driver, or install a build that fits both.")
    if asked and asked.removesuffix(":0") not in usable:
        raise InputError(f"device: this machine has no {asked!r} that torch can use. It has: {', '.join(usable)}.")
    return asked or usable[0]


def usable_gpus() -> list[int]:
    """The CUDA devices that torch can run on. It also counts those whose driver or architecture it cannot use."""
    import torch

    if not torch.cuda.is_available():
        return []
    return [index for index in range(torch.cuda.device_count()) if _has_kernels(index)]


def _has_kernels(index: int) -> bool:
    """A binary (sm) runs on later GPUs of its own generation, and PTX (compute) on any later GPU."""
    import torch

    capability = torch.cuda.get_device_capability(index)
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    for form, major, minor in builds:
        if (int(major), int(minor)) <= capability and (form == "compute" or int(major) == capability[0]):
            return True
    return not builds  # as in a build for AMD


def choose_dtype(device: str, parameters: int) -> str:
    """The number type for a model. It is part of the cache key, so it ignores what is free just now."""
    import torch

    if device.startswith("cuda"):
        return "bfloat16" if torch.cuda.get_device_capability(device)[0] >= 8 else "float16"
    if device == "mps":
        return "float16"
    # Most processors emulate bfloat16 at a tenth of float32's speed: it is only a way to fit.
    total = min(psutil.virtual_memory().total, _container_limit())
    return "float32" if 4 * parameters < 0.85 * total else "bfloat16"


def free_memory(device: str) -> int:
    import torch

    if device.startswith("cuda"):
        torch.cuda.empty_cache()
        return int(torch.cuda.mem_get_info(device)[0])
    return int(min(psutil.virtual_memory().available, _container_limit() - psutil.Process().memory_info().rss))


def is_out_of_memory(error: BaseException) -> bool:
    text = str(error).lower()
    return isinstance(error, MemoryError) or "out of memory" in text or "can't allocate memory" in text


def _container_limit() -> float:
    try:
        return int(Path("/sys/fs/cgroup/memory.max").read_text())
    except (OSError, ValueError):
        return float("inf")


@dataclass(frozen=True)
class Limits:
    """The sizes of a batch and of its KV cache, which has a slot for each token."""

    rows: int
    step_tokens: int
    free_tokens: int  # a step this small is bound by memory, so draft tokens up to this size cost nothing
    slots: int = 0
    soft_slots: int | None = None  # rows wait, or are preempted, to keep within this many
    label_room: int = 0  # the most tokens that scoring labels adds to a response

    def with_rows(self, rows: int) -> "Limits":
        return replace(
            self, rows=rows, step_tokens=max(rows, self.step_tokens), free_tokens=min(rows, self.free_tokens)
        )

    def halved(self) -> "Limits":
        return replace(self, step_tokens=self.step_tokens // 2).with_rows(self.rows // 2)


def usual_limits(device: str, in_8_bits: bool, bytes_per_token: int) -> Limits:
    """What suits the hardware. Without `bytes_per_token` the batches are padded, and take fewer rows."""
    if in_8_bits and bytes_per_token:
        return Limits(rows=64, step_tokens=192, free_tokens=8, soft_slots=_INT8_CACHE_BYTES // bytes_per_token)
    if device == "cpu":
        return Limits(rows=128 if bytes_per_token else 16, step_tokens=512, free_tokens=16)
    if device.startswith("mps"):  # where torch's attention may build a step's whole matrix of scores
        return Limits(rows=128 if bytes_per_token else 64, step_tokens=512, free_tokens=64)
    return Limits(rows=512 if bytes_per_token else 64, step_tokens=4096, free_tokens=64)
