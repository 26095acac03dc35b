"""Ways of writing rows that only these tests need."""

import json
from pathlib import Path


def write_jsonl(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
