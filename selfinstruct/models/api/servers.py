"""Servers that people run themselves, and what each does to a request unless it is told otherwise."""

from typing import Any

from selfinstruct.core.types import Request
from selfinstruct.models.api.faults import Fault

_NO_PENALTIES = {"presence_penalty": 0, "frequency_penalty": 0}
_WHOLE_VOCABULARY = {"top_p": 1, "top_k": 0, "min_p": 0}
_REPETITION_PENALTY = {"vllm": "repetition_penalty", "llama.cpp": "repeat_penalty"}


def neutral_sampling(server: str) -> dict[str, float]:
    """The fields that turn off the sampling defaults which a server takes from itself or the checkpoint."""
    return {_REPETITION_PENALTY[server]: 1, **_NO_PENALTIES, **_WHOLE_VOCABULARY}


def server_notes(reply: dict[str, Any], request: Request, declared: str | None) -> tuple[str, ...]:
    """Notes on a response whose server may have sampled in its own way. A Fault if it changed the prompt."""
    server = _recognised(reply)
    if server == "ollama" and not request.prompt.prefix.chat:
        raise Fault("changed prompt", "Ollama wraps a raw completion in the chat template. Use `format: chat`")
    if server == "ollama":
        return ("Ollama takes top_k and the repetition penalty from its Modelfile, not from the experiment",)
    if server is None or declared:
        return ()
    # llama.cpp's defaults only narrow what is sampled from. vLLM's can include a penalty, which changes greedy text.
    if server == "llama.cpp" and request.sampling.temperature == 0:
        return ()
    return (f"{server} may have used sampling defaults of its own, such as top_k. `server: {server}` turns them off",)


def _recognised(reply: dict[str, Any]) -> str | None:
    """The program that wrote a reply, by the fields that it adds."""
    fingerprint = str(reply.get("system_fingerprint"))
    if fingerprint == "fp_ollama":
        return "ollama"
    if fingerprint.startswith("vllm") or "kv_transfer_params" in reply:
        return "vllm"
    timings = reply.get("timings")
    if isinstance(timings, dict) and "predicted_n" in timings:
        return "llama.cpp"
    return None
