"""By default transformers swaps layers for code that it fetches from the hub, once a model is on a GPU."""

import json
from pathlib import Path

import pytest
import transformers
from transformers.integrations import hub_kernels

from selfinstruct import InputError
from selfinstruct.experiment.model import Model
from selfinstruct.methods.judge.classifier import Classifier
from selfinstruct.models import make_backend
from selfinstruct.models.backend import Permissions
from selfinstruct.models.local.hub_kernels import no_hub_kernels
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


KERNEL = "kernels-community/flash-attn2"


@pytest.fixture
def fetched(monkeypatch):
    """The kernels that would have been downloaded."""
    names = []

    def fetch(name, **_):
        names.append(name)
        raise FileNotFoundError(name)

    monkeypatch.setattr(hub_kernels, "get_kernel_hub", fetch)
    return names


def model_with(**config):
    path = Path(random_model("tiny", "llama", GROUPED), "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | config))
    return "tiny"


@pytest.mark.parametrize(
    "load",
    [
        lambda name: backend(name, device="cpu").load(),
        _Embedder,
        lambda name: Classifier(name, task("nli")),
        lambda name: backend(name, device="cpu", quantization="int8").load(),
    ],
    ids=[*LOADERS, "8 bits"],
)
def test_a_kernel_that_a_config_names_is_refused(load, fetched):
    with pytest.raises(InputError, match=f"would fetch and run the kernel {KERNEL}"):
        load(model_with(attn_implementation=KERNEL))
    assert not fetched


def test_a_model_that_only_looks_for_a_kernel_does_without(monkeypatch):
    fetched = []
    monkeypatch.setattr("kernels.get_kernel", lambda name, **_: fetched.append(name))
    with no_hub_kernels("model", ""):
        assert not transformers.utils.import_utils.is_flash_attn_kernel_fallback_available(2)
    assert not fetched


def test_a_kernel_is_fetched_with_consent(fetched):
    model = Model(backend="transformers", model=model_with(attn_implementation=KERNEL), device="cpu")
    with pytest.raises(InputError, match="cannot be loaded"):
        make_backend(model, Permissions(remote_code=True), Path("cache")).load()
    assert fetched == [KERNEL]


def test_a_kernel_that_quantised_layers_ask_for_at_their_first_use_is_refused(fetched, monkeypatch):
    # FP8 layers need a GPU, so here the ordinary layers ask as they would.
    layers = transformers.models.llama.modeling_llama.LlamaMLP
    monkeypatch.setattr(layers, "forward", lambda *_: hub_kernels.lazy_load_kernel("finegrained-fp8"))
    name = model_with(quantization_config={"quant_method": "fp8", "weight_block_size": [8, 8]})
    with pytest.raises(InputError, match=r"finegrained-fp8.*--trust-remote-code"):
        backend(name, device="cpu", share_prefixes=False).load()
    assert not fetched
