"""Inspect's logs: one JSON document, or an `.eval` archive with a header and a file for each sample and epoch."""

import json
import sys
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from selfinstruct.core.decoding import check_unpacked_size
from selfinstruct.core.errors import InputError, warn
from selfinstruct.core.rows import Json
from selfinstruct.corpus.logs.log import Log, text_of, unit_score

# Inspect compresses its archives with Zstandard.
if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

_MATCHING_SCORERS = {"choice", "match", "exact", "answer", "math"}
_GRADES = {"c": 1, "p": 0.5, "i": 0, "n": 0, "yes": 1, "no": 0, "true": 1, "false": 0, "1": 1, "0": 0}


def read_archive(path: Path) -> Log:
    def member(name: str) -> Any:
        check_unpacked_size(archive.getinfo(name).file_size, path)
        return json.loads(archive.read(name))

    try:
        with zipfile.ZipFile(path) as archive:
            names = dict.fromkeys(archive.namelist())  # a sample that was retried is there twice, and the last counts
            header = member("header.json" if "header.json" in names else "_journal/start.json")
            return read(str(path), header, (member(name) for name in names if name.startswith("samples/")))
    except (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise InputError(f"{path}: this Inspect log is damaged or cut short ({error}). Copy it again.") from error


def read(origin: str, header: Json, samples: Iterable[Json]) -> Log:
    rows = []
    scorer = None
    for sample in samples:
        scores = sample.get("scores") or {}
        scorer = scorer or next(iter(scores), None)
        grade = scores.get(scorer, {}).get("value")
        logged = unit_score(_GRADES.get(grade.lower()) if isinstance(grade, str) else grade)
        rows.append(_row(sample) | {"model": header["eval"]["model"], "logged_score": logged})
    if not rows:
        raise InputError(f"{origin}: this Inspect log holds no samples. Run Inspect without --no-log-samples.")
    if header.get("status") != "success":
        warn(f"{origin}: Inspect did not finish this evaluation, so samples may be missing.")
    return Log.of(
        origin,
        "Inspect log",
        list(enumerate(rows, start=1)),
        "sample",
        scorer=f"Inspect's {scorer}",
        matches_answers=not scorer or scorer in _MATCHING_SCORERS,
        inputs=["input"],
    )


def _row(sample: Json) -> Json:
    output = sample.get("output") or {}
    choice = (output.get("choices") or [{}])[0]
    usage = output.get("usage") or {}
    given = sample["input"]
    questions = [given] if isinstance(given, str) else [turn["content"] for turn in given if turn["role"] == "user"]
    turns = sample.get("messages") or []
    asked = turns[:-1] if turns and turns[-1]["role"] == "assistant" else turns
    # A sample that reached a limit before any reply has no error, and Inspect scores it as wrong.
    text = None if sample.get("error") else text_of(choice.get("message", {}).get("content"))
    return (sample.get("metadata") or {}) | {
        "id": sample["id"],
        "epoch": sample.get("epoch"),
        "input": text_of(questions[-1]) if questions else "",  # earlier turns are demonstrations
        "choices": sample.get("choices"),
        "target": sample.get("target") or None,
        "prompt": "\n\n".join(text_of(turn["content"]) for turn in asked),
        "response": text,
        "finish_reason": choice.get("stop_reason"),
        "prompt_tokens": usage.get("input_tokens"),
        "completion_tokens": usage.get("output_tokens"),
    }
