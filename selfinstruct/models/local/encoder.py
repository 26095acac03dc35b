"""Load a small encoder, such as BERT, without running any code from the hub."""

from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from selfinstruct.core.errors import InputError, first_line
from selfinstruct.models.local.hub_kernels import no_hub_kernels


def load_encoder(source: str | Path, model_class: Any, purpose: str, **options: Any) -> tuple[Any, Any]:
    """The tokenizer and the model. `purpose` is for the error message, as in "a classifier"."""
    with no_hub_kernels(str(source), "Name another encoder."):
        try:
            tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
            model = model_class.from_pretrained(
                source, trust_remote_code=False, use_kernels=False, dtype="float32", **options
            )
        except Exception as error:  # the hub's client and the loaders raise many unrelated kinds
            raise InputError(f"{source}: cannot be loaded as {purpose}: {first_line(error)}") from error
    return tokenizer, model
