"""By default transformers swaps layers for code that it fetches from the hub, once a model is on a GPU."""

import pytest
import transformers

from selfinstruct.methods.judge.classifier import Classifier
from selfinstruct.prompting.retrieval import _Embedder
from tests.support import backend, task
from tests.tiny_models import GROUPED, random_model

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
LOADERS = {
    "a target": lambda: backend(random_model("tiny", "llama", GROUPED), device="cpu").load(),
    "embeddings": lambda: _Embedder(ENCODER),
    "a judge": lambda: Classifier(ENCODER, task("nli")),
}


@pytest.mark.parametrize("loader", LOADERS)
def test_no_model_is_loaded_with_kernels_from_the_hub(loader, monkeypatch):
    asked = []
    monkeypatch.setattr(transformers.PreTrainedModel, "set_use_kernels", lambda _, wanted, *__: asked.append(wanted))
    LOADERS[loader]()
    assert asked == [False]
