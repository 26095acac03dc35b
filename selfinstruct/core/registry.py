"""Names that an experiment can use, and what each stands for."""

import pkgutil
from typing import Any


class Registry(dict[str, Any]):
    """An entry is the thing itself, or its `MODULE:NAME`, which is imported only when it is chosen."""

    def resolve(self, name: str) -> Any:
        entry = self[name]
        return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry
