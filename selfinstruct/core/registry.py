"""Names that an experiment can use, and what each stands for."""

import pkgutil
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from typing import Any

from selfinstruct.core.errors import InputError, first_line


class Registry(dict[str, Any]):
    """An entry is the thing itself, or its `MODULE:NAME`, which is imported only when it is chosen."""

    def __init__(self, group: str, own: Mapping[str, Any]) -> None:
        """Installed packages add entries through entry points of this `group`. They cannot replace our `own`."""
        installed = {entry.name: entry.value for entry in _entry_points().select(group=group) if entry.name not in own}
        super().__init__({**own, **installed})

    def resolve(self, name: str) -> Any:
        entry = self[name]
        try:
            return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry
        except (ImportError, AttributeError) as error:
            raise InputError(f"{name!r} stands for {entry}, which cannot be loaded: {first_line(error)}") from error


@cache
def _entry_points() -> Any:
    return metadata.entry_points()
