"""Keep transformers from fetching kernels from the hub, since they are code that the user has not agreed to run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

from selfinstruct.core.errors import InputError


@contextmanager
def no_hub_kernels(title: str, advice: str) -> Iterator[None]:
    """Refuse a model that asks for a kernel within this block.

    `use_kernels=False` is not enough: a checkpoint's config can name a kernel for attention, and MXFP4 and FP8
    weights bring theirs. transformers has no switch for these, so its function that fetches them is replaced.
    """
    asked: list[str] = []

    def refuse(name: str, **_: Any) -> None:
        asked.append(name)
        raise PermissionError(name)

    try:
        with ExitStack() as patches:
            patches.enter_context(patch("transformers.integrations.hub_kernels.get_kernel_hub", refuse, create=True))
            if find_spec("kernels"):  # importing GPT-Neo fetches a kernel just to see if it can, and does without
                patches.enter_context(patch("kernels.get_kernel", side_effect=PermissionError))
            yield
    finally:
        if asked:  # transformers may have hidden the refusal, and would then ask again later
            raise InputError(f"{title}: it would fetch and run the kernel {asked[0]} from the hub. {advice}")
