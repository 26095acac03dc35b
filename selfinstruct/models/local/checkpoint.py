"""What can be known of a local model without loading its weights."""

import hashlib
import json
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from selfinstruct.core.errors import InputError, first_line
from selfinstruct.core.hashing import digest
from selfinstruct.experiment.model import Model

_MODEL_FILES = (".json", ".safetensors", ".bin", ".model", ".jinja", ".txt", ".py")
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")


class Checkpoint:
    """A model's files. A hub model is pinned to the commit already on disk, so that a cached run needs no network."""

    def __init__(self, model: Model) -> None:
        self.model = model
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
    def bos_token(self) -> str:
        return _spelling(self._json("tokenizer_config.json").get("bos_token"))

    @cached_property
    def has_tekken_file(self) -> bool:
        """Whether transformers would by default hand its tokenising to `mistral_common`, where that is installed."""
        mistral = re.match("mi[sx]tral|ministral|pixtral|voxtral", self._json("config.json").get("model_type", ""))
        return bool(mistral and self._file("tekken.json", self.commit))

    @cached_property
    def end_tokens(self) -> set[int]:
        given = (self._json("generation_config.json").get("eos_token_id"), self.config.get("eos_token_id"))
        tokens: set[int] = set()
        for ids in given:
            if isinstance(ids, list):
                tokens.update(ids)
            elif ids is not None:
                tokens.add(ids)
        return tokens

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
        """A key and a value for each layer and key head."""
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
        if self.folder or self._is_listed():
            return self.name
        return str(self._config_path.parent) if self.weight_files(fetch=False) else self.name

    def weight_files(self, fetch: bool = True) -> list[Path]:
        """Its safetensors files, all or none."""
        single = "model.safetensors"
        index = f"{single}.index.json"
        if self._file(single, self.commit, fetch=False) or not self._file(index, self.commit, fetch):
            names = [single]
        else:
            names = sorted(set(self._json(index).get("weight_map", {}).values()))
        paths = [self._file(name, self.commit, fetch) for name in names]
        return [path for path in paths if path] if all(paths) else []

    def _is_listed(self) -> bool:
        from huggingface_hub import list_repo_files

        try:
            return bool(list_repo_files(self.name, revision=self.commit))
        except Exception:  # the hub's client raises many unrelated kinds
            return False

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
            raise self._not_given(name, error) from error

    def _not_given(self, name: str, error: Exception) -> InputError:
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
    """A 404 does, and so does any file that is not on disk when the user has chosen to work offline."""
    from huggingface_hub import is_offline_mode

    responses = (getattr(each, "response", None) for each in (error, error.__cause__))
    return is_offline_mode() or any(getattr(response, "status_code", None) == 404 for response in responses)


def _spelling(token: object) -> str:
    """A token's text, which a tokenizer's configuration gives bare or in a mapping."""
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else ""
