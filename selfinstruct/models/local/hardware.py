"""Choose the device and number type, and find how much memory is free."""

from pathlib import Path

import psutil

from selfinstruct.core.errors import InputError


def choose_device(asked: str | None) -> str:
    import torch

    present = {"cuda": torch.cuda.device_count() > 0, "mps": torch.backends.mps.is_available(), "cpu": True}
    if asked and not present.get(asked.partition(":")[0]):
        usable = ", ".join(name for name, there in present.items() if there)
        raise InputError(f"device: this machine has no {asked!r}. It has: {usable}.")
    return asked or next(name for name, there in present.items() if there)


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
