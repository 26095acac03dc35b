"""What can be known of a local model without loading its weights."""

import hashlib
import json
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

    @cached_property
    def has_chat_template(self) -> bool:
        in_config = self._json("tokenizer_config.json").get("chat_template")
        return bool(in_config or self._file("chat_template.jinja", self.commit))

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

        config = AutoConfig.for_model(**self.config)  # it knows each architecture's names for these
        width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        return int(2 * config.num_hidden_layers * heads * width)

    def name_for_vllm(self) -> str:
        """The hub's name, or the folder on disk where the hub gives no list of files, which vLLM always asks for."""
        if self.folder or self._is_listed():
            return self.name
        return str(self._config_path.parent) if self.weight_files() else self.name

    def weight_files(self) -> list[Path]:
        """The safetensors files, fetched if need be. None where the weights have another format."""
        shards = self._json("model.safetensors.index.json").get("weight_map", {}).values()
        paths = [self._file(name, self.commit) for name in sorted(set(shards)) or ["model.safetensors"]]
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

    def _file(self, name: str, revision: str | None) -> Path | None:
        if self.folder:
            return self.folder / name if (self.folder / name).exists() else None
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        try:
            known = try_to_load_from_cache(self.name, name, revision=revision)
            if known is not None:
                return Path(known) if isinstance(known, str) else None  # else it is known not to exist
            return Path(hf_hub_download(self.name, name, revision=revision))
        except Exception as error:  # the hub's client raises many unrelated kinds
            if name != "config.json" and isinstance(error, errors.EntryNotFoundError | errors.HfHubHTTPError):
                return None
            cause = first_line(error).rstrip(".")
            raise InputError(
                f"{self.model.title}: it is not a folder here, and the hub did not give it ({cause}). "
                "Check the name and the network, and log in for a gated model."
            ) from error
