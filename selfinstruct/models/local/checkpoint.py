"""A local model's files: its configuration, tokenizer and chat template, read without loading its weights."""

import contextlib
import hashlib
import json
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from selfinstruct.core.errors import InputError, first_line
from selfinstruct.core.hashing import digest
from selfinstruct.experiment.model import Model

THINKING_OPENERS = ("<think>", "[THINK]", "<seed:think>", "<|channel>", "<|channel|>")
_THINKING_CLOSERS = ("</think>", "[/THINK]", "</seed:think>", "<channel|>")
_AROUND_CHANNELS = {"<|start|>", "<|message|>", "<|end|>"}  # gpt-oss
_MODEL_FILES = (".json", ".safetensors", ".bin", ".model", ".jinja", ".txt", ".py")
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")


class Checkpoint:
    """A hub model is pinned to the commit already on disk, so that a cached run needs no network."""

    def __init__(self, model: Model, remote_code: bool) -> None:
        self.model = model
        self.remote_code = remote_code
        folder = Path(model.model).expanduser()
        self.folder = folder if folder.is_dir() else None
        self.name = str(folder) if self.folder else model.model

    @cached_property
    def _config_path(self) -> Path:
        if path := self._file("config.json", self.model.revision):
            return path
        raise InputError(f"{self.model.title}: it has no config.json, so it is not a transformers model.")

    @cached_property
    def revision(self) -> str:
        """The hub's commit, or a hash of a folder's files."""
        commit = self._config_path.parent.name
        if not self.folder:
            return commit
        hashes = {}
        for path in self.folder.iterdir():
            if path.suffix in _MODEL_FILES:
                with path.open("rb") as file:
                    hashes[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
        return digest(hashes)

    @property
    def commit(self) -> str | None:
        return None if self.folder else self.revision

    @cached_property
    def config(self) -> dict[str, Any]:
        config = self._json("config.json")
        return {**config, **config.get("text_config", {})}

    @property
    def is_multimodal(self) -> bool:
        return "text_config" in self.config or "vision_config" in self.config

    @property
    def is_encoder_decoder(self) -> bool:
        return bool(self.config.get("is_encoder_decoder"))

    @property
    def is_hybrid(self) -> bool:
        """Whether it mixes linear attention, which has a recurrent state, with full attention, as Qwen3.5 does."""
        kinds = set(self.config.get("layer_types") or ())
        return kinds >= {"linear_attention", "full_attention"} or "full_attention_interval" in self.config

    def pretrained(self, loader: Any, **options: Any) -> Any:
        try:
            return loader.from_pretrained(
                self.name, revision=self.commit, trust_remote_code=self.remote_code, **options
            )
        except (OSError, ValueError, ImportError) as error:
            cause = first_line(error)
            if "trust_remote_code" in str(error):
                cause = "it brings code of its own. Pass --trust-remote-code if you have read that code."
            raise InputError(f"{self.model.title}: cannot be loaded: {cause}") from error

    @cached_property
    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        # Mistral's own tokenizer would read the control tokens of a rendered chat as plain characters.
        return self.pretrained(AutoTokenizer, mistral_format=False)

    @cached_property
    def chat_template(self) -> str:
        """The source of its chat template, or nothing. The hub is not asked for a file that could not matter."""
        in_config = self._json("tokenizer_config.json").get("chat_template")
        needed = not in_config and self.model.format in (None, "chat")
        path = self._file("chat_template.jinja", self.commit, fetch=needed)
        if path:
            return path.read_text("utf-8")
        if isinstance(in_config, list):  # several, by name
            return next((each["template"] for each in in_config if each["name"] == "default"), str(in_config))
        if needed and self.is_multimodal:
            return str(self._json("chat_template.json").get("chat_template", ""))
        return str(in_config or "")

    @cached_property
    def added_tokens(self) -> dict[str, bool]:
        """The spellings that the tokenizer takes whole, and whether each is special."""
        config = self._json("tokenizer_config.json")
        listed = [
            *self._json("tokenizer.json").get("added_tokens", ()),
            *config.get("added_tokens_decoder", {}).values(),
        ]
        named = [value for key, value in config.items() if key.endswith("_token")]
        for key in ("additional_special_tokens", "extra_special_tokens"):
            more = config.get(key) or []
            named += more.values() if isinstance(more, dict) else more
        added = {token["content"]: bool(token.get("special")) for token in listed}
        return added | dict.fromkeys(filter(None, map(_spelling, named)), True)

    @cached_property
    def special_tokens(self) -> frozenset[str]:
        return frozenset(token for token, special in self.added_tokens.items() if special)

    @cached_property
    def thinking_markers(self) -> frozenset[str]:
        """The special tokens that decoding must keep, or thinking would be glued to the answer."""
        markers = self.special_tokens & {*THINKING_OPENERS, *_THINKING_CLOSERS}
        return markers | (self.special_tokens & _AROUND_CHANNELS) if "<|channel|>" in markers else markers

    @cached_property
    def bos_token(self) -> str:
        return _spelling(self._json("tokenizer_config.json").get("bos_token"))

    @cached_property
    def has_tekken_file(self) -> bool:
        """Whether transformers would by default hand its tokenising to `mistral_common`, where that is installed."""
        mistral = re.match("mi[sx]tral|ministral|pixtral|voxtral", self._json("config.json").get("model_type", ""))
        return bool(mistral and self._file("tekken.json", self.commit))

    @cached_property
    def end_tokens(self) -> frozenset[int]:
        tokens = {self.tokenizer.eos_token_id}
        for config in (self._json("generation_config.json"), self.config):
            ids = config.get("eos_token_id")
            tokens.update(ids if isinstance(ids, list) else [ids])
        return frozenset(tokens - {None})

    @property
    def context_length(self) -> int | None:
        return self.model.max_model_len or next(filter(None, map(self.config.get, _CONTEXT_KEYS)), None)

    @property
    def rough_parameters(self) -> int:
        width = self.config.get("hidden_size", 0)
        layers = self.config.get("num_hidden_layers", 0)
        return int(12 * layers * width**2 + self.config.get("vocab_size", 0) * width)

    @property
    def cache_values_per_token(self) -> int:
        """The numbers that one token adds to the KV cache."""
        from transformers import AutoConfig

        # It knows each architecture's names for these.
        config = AutoConfig.for_model(**self._json("config.json")).get_text_config()
        count = config.num_hidden_layers - (getattr(config, "num_kv_shared_layers", None) or 0)
        values = 0
        for index in range(count):
            layer = config.per_layer_config[index] if config.is_heterogeneous else config
            width = getattr(layer, "head_dim", None) or layer.hidden_size // layer.num_attention_heads
            heads = getattr(layer, "num_key_value_heads", None) or layer.num_attention_heads
            values += 2 * heads * width
        return values

    def name_for_vllm(self) -> str:
        """The hub's name, or the folder on disk where the hub gives no list of files, which vLLM always asks for."""
        from huggingface_hub import list_repo_files

        with contextlib.suppress(Exception):  # the hub's client raises many unrelated kinds
            if self.folder or list_repo_files(self.name, revision=self.commit):
                return self.name
        return str(self._config_path.parent) if self.weight_files(fetch=False) else self.name

    def weight_files(self, fetch: bool = True) -> list[Path]:
        """Its safetensors files, or an empty list if any is missing."""
        single = "model.safetensors"
        index = f"{single}.index.json"
        if self._file(single, self.commit, fetch=False) or not self._file(index, self.commit, fetch):
            names = [single]
        else:
            names = sorted(set(self._json(index).get("weight_map", {}).values()))
        paths = [self._file(name, self.commit, fetch) for name in names]
        return [path for path in paths if path] if all(paths) else []

    def _json(self, name: str) -> dict[str, Any]:
        path = self._file(name, self.commit)
        try:
            return json.loads(path.read_bytes()) if path else {}
        except ValueError as error:
            raise InputError(f"{path}: not valid JSON: {error}.") from error

    def _file(self, name: str, revision: str | None, fetch: bool = True) -> Path | None:
        """None only where the file is absent, or is not on disk and may not be fetched."""
        if self.folder:
            return self.folder / name if (self.folder / name).exists() else None
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        try:
            known = try_to_load_from_cache(self.name, name, revision=revision)
            if known is not None or not fetch:
                return Path(known) if isinstance(known, str) else None
            return Path(hf_hub_download(self.name, name, revision=revision))
        except Exception as error:  # the hub's client raises many unrelated kinds
            if name != "config.json" and _means_absent(error):
                return None
            raise self._download_error(name, error) from error

    def _download_error(self, name: str, error: Exception) -> InputError:
        if name == "config.json":
            return InputError(
                f"{self.model.title}: it is not a folder here, and the hub did not give it "
                f"({first_line(error).rstrip('.')}). Check the name and the network, and log in for a gated model."
            )
        cause = error.__cause__ if isinstance(error.__cause__, Exception) else error
        return InputError(
            f"{self.model.title}: the hub gave neither its {name} nor word that it has none "
            f"({first_line(cause).rstrip('.')}). Try again, or set HF_HUB_OFFLINE=1 to use only what is on disk."
        )


def _means_absent(error: Exception) -> bool:
    """Whether a failed download shows that there is no such file: a 404, or any failure in offline mode."""
    from huggingface_hub import is_offline_mode

    responses = (getattr(each, "response", None) for each in (error, error.__cause__))
    return is_offline_mode() or any(getattr(response, "status_code", None) == 404 for response in responses)


def _spelling(token: object) -> str:
    """A token's text, which a tokenizer's configuration gives bare or in a mapping."""
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else ""
