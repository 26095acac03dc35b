"""What is chosen on each kind of machine. The hardware is simulated by what torch reports of it."""

import contextlib
import importlib.machinery
import sys
import types

import pytest
import torch
import transformers

import selfinstruct
from selfinstruct import InputError
from selfinstruct.experiment.load import load
from selfinstruct.models import make_backend
from selfinstruct.models.backend import Permissions
from selfinstruct.models.local.hardware import choose_device
from selfinstruct.models.workers import Cluster, Workers
from tests.support import backend
from tests.tiny_models import GROUPED, random_model

MACHINES = {
    "cpu": {},
    "mac": {"mps": True},
    "t4": {"gpus": [(7, 5)]},
    "two of a later generation": {"gpus": [(8, 6), (8, 6)]},
    "newer than the build": {"gpus": [(12, 0)]},
    "older than the build": {"gpus": [(6, 1)]},
    "old driver": {"gpus": [(8, 0)], "driver": False},
}


@pytest.fixture
def on(monkeypatch):
    """Pretend to be one of the machines, with vLLM installed."""

    def pretend(gpus=(), mps=False, driver=True):
        def ask_the_driver(device):
            if not driver:
                raise RuntimeError("The NVIDIA driver on your system is too old")
            return gpus[device if isinstance(device, int) else 0]

        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(gpus) and driver)
        monkeypatch.setattr(torch.cuda, "get_device_capability", ask_the_driver)
        monkeypatch.setattr(torch.cuda, "get_device_name", ask_the_driver)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90a", "compute_90"])
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)

    vllm = types.ModuleType("vllm")
    vllm.__spec__ = importlib.machinery.ModuleSpec("vllm", None)
    monkeypatch.setitem(sys.modules, "vllm", vllm)
    return lambda machine: pretend(**MACHINES[machine])


def configured(kind):
    transformers.AutoConfig.for_model(kind).save_pretrained(kind)
    return kind


@pytest.mark.parametrize(
    ("machine", "device", "warned"),
    [
        ("cpu", "cpu", False),
        ("mac", "mps", False),
        ("t4", "cuda", False),
        ("two of a later generation", "cuda", False),
        ("newer than the build", "cuda", False),
        ("older than the build", "cpu", True),
        ("old driver", "cpu", True),
    ],
)
def test_only_a_gpu_that_torch_can_use_is_chosen(on, caplog, machine, device, warned):
    on(machine)
    assert choose_device(None) == device
    assert ("cannot use the GPU" in caplog.text) == warned
    assert backend(configured("llama"), "auto").model.backend == ("vllm" if device == "cuda" else "transformers")


@pytest.mark.parametrize(("machine", "device"), [("old driver", "cuda"), ("t4", "cuda:1"), ("cpu", "mps")])
def test_a_device_that_cannot_be_used_is_refused(on, machine, device):
    on(machine)
    with pytest.raises(InputError, match=f"no '{device}' that torch can use. It has: .*cpu"):
        choose_device(device)


def test_a_run_and_its_predictions_work_beside_an_old_driver(on, experiment, tmp_path):
    folder = random_model(tmp_path / "model", "llama", GROUPED)
    on("old driver")
    target = {"model": str(folder), "quantization": "auto", "dtype": "float32", "enforce_eager": True}
    run = selfinstruct.run(experiment | {"generation": {"max_tokens": 2}}, target=target, limit=1)
    assert run.complete
    assert run.manifest["hardware"]["gpus"] == []
    assert len(selfinstruct.predict(run, "test.csv", condition="none")) == 12


@pytest.mark.parametrize(("machine", "engine"), [("t4", "vllm"), ("t4", "transformers"), ("mac", "transformers")])
@pytest.mark.parametrize(("kind", "dtype"), [("gemma3", "float32"), ("gemma3_text", "float32"), ("llama", "float16")])
def test_a_model_that_overflows_is_not_given_float16(on, machine, engine, kind, dtype):
    on(machine)
    assert backend(configured(kind), engine).dtype == dtype


@pytest.mark.parametrize(
    ("kind", "settings", "expected"),
    [
        ("llama", {"device": "cuda"}, "vllm"),
        ("llama", {"quantization": "fp8"}, "vllm"),
        ("llama", {"batch_size": 4, "tensor_parallel_size": 2}, "vllm"),
        ("llama", {"device": "cpu"}, "transformers"),
        ("llama", {"device": "cuda:1"}, "transformers"),
        ("llama", {"quantization": "int8"}, "transformers"),
        ("llama", {"batch_size": 4}, "transformers"),
        ("llama", {"share_prefixes": False}, "transformers"),
        ("t5", {}, "transformers"),
    ],
)
def test_auto_is_the_backend_that_can_do_what_is_asked(on, kind, settings, expected):
    on("two of a later generation")
    assert backend(configured(kind), "auto", **settings).model.backend == expected


@pytest.mark.parametrize(("method", "expected"), [("gist", "transformers"), ("soft", "vllm"), ("cut", "vllm")])
def test_auto_is_a_backend_that_can_serve_the_compression(on, experiment, method, expected):
    on("t4")
    experiment["conditions"]["short"] = {"compress": {"method": method, "tokens": 4}}
    targets = load(experiment | {"target": f"auto:{configured('llama')}"}).targets()
    engine = make_backend(targets["auto:llama"], Permissions(), "cache")
    engine.check_compression(method)
    assert engine.model.backend == expected


@pytest.mark.parametrize(
    ("machine", "expected"),
    [("cpu", ("cpu", "int8")), ("old driver", ("cpu", "int8")), ("mac", ("mps", None)), ("t4", ("cuda", None))],
)
def test_the_first_look_is_in_8_bits_only_on_a_cpu(on, machine, expected):
    on(machine)
    experiment = load("first-look").experiment
    for model in (experiment.helper, *experiment.target):
        engine = make_backend(model, Permissions(), "cache")
        assert (engine.device, engine.model.quantization) == expected


def test_vllm_is_not_asked_for_a_quantization_named_auto(on):
    on("t4")
    engine = backend(configured("llama"), "auto", quantization="auto")
    assert (engine.model.backend, engine.model.quantization) == ("vllm", None)


@pytest.mark.parametrize(("machine", "gpus"), [("mac", 0), ("old driver", 0), ("two of a later generation", 1)])
def test_workers_take_only_gpus_that_cuda_can_use(on, monkeypatch, machine, gpus):
    on(machine)
    resources = {"CPU": 2, "GPU": 2 if gpus else 1}
    asked = {}
    ray = types.SimpleNamespace(
        __spec__=importlib.machinery.ModuleSpec("ray", None),
        is_initialized=lambda: False,
        init=lambda address, num_gpus=resources["GPU"], **options: resources.update(GPU=num_gpus),
        cluster_resources=lambda: resources,
        nodes=lambda: [{"Alive": True, "Resources": resources}],
        remote=lambda **options: (
            asked.update(options) or (lambda kind: types.SimpleNamespace(remote=lambda *_: object()))
        ),
    )
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr("selfinstruct.models.workers.on_loopback_only", contextlib.nullcontext)
    Workers(backend(configured("llama")), Cluster(2)).load()
    assert asked["num_gpus"] == gpus
