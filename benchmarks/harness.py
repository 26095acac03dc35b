"""What all the benchmarks share. The peers' environments import it too, and they lack selfinstruct."""

import argparse
import json
import logging
import os
import platform
import re
import resource
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
REFERENCE_MODEL = "transformers:HuggingFaceTB/SmolLM2-1.7B-Instruct"

Figures = dict[str, Any]


def start(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Read the command line. `--data-dir` goes into the environment, where child processes find it too."""
    parser.add_argument("--data-dir", type=Path, help="local copies of the data, in place of downloads")
    arguments = parser.parse_args()
    if arguments.data_dir:
        os.environ["SELFINSTRUCT_DATA_DIR"] = str(arguments.data_dir.resolve())
    logging.basicConfig(format="%(message)s")
    return arguments


def local_copy(name: str) -> Path | None:
    from selfinstruct.core.files import data_folder

    folder = data_folder(None)
    return next(folder.glob(f"**/{name}"), None) if folder else None


def published_file(name: str, url: str, sha256: str) -> Path:
    from selfinstruct.core.files import cache_folder
    from selfinstruct.corpus.locate import DownloadError, download

    path = local_copy(name) or cache_folder(None) / "data" / name
    if not path.exists():
        try:
            download(url, sha256, path)
        except DownloadError as error:
            raise SystemExit(f"Cannot download {url}: {error}. Save it as {path}.") from error
    return path


def peak_memory_gb() -> float:
    """This process's peak, plus that of its largest child that has ended."""
    unit = 2**30 if sys.platform == "darwin" else 2**20
    peaks = (resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return round(sum(peaks) / unit, 2)


def in_own_process(module: str, *arguments: object, environment: str = ".venv") -> Any:
    """Run a measurement alone, so that its peak memory is its own. Its last line of output is its result."""
    command = [ROOT / environment / "bin" / "python", "-m", module, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr[-4000:])
    return json.loads([line for line in done.stdout.splitlines() if line.startswith("{")][-1])


def machine() -> Figures:
    """The hardware, with the instructions that decide the speed of 8 bits."""
    from selfinstruct.runs.describing import hardware

    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    named = re.search(r"model name\s*: (.*)", text)
    instructions = [name for name in ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "amx_int8") if name in text.split()]
    processor = named[1] if named else platform.processor()
    return hardware().model_dump() | {"processor": processor, "instructions": instructions}


def save(name: str, figures: Figures) -> None:
    text = json.dumps({"hardware": machine()} | figures, indent=2)
    (ROOT / "results" / f"{name}.json").write_text(text + "\n")
    print(text)


def measure_parts(name: str, parts: Mapping[str, Callable[[], Figures]], description: str | None) -> None:
    """Measure the parts that `--only` names, or all. Each one's figures and hardware are saved once it is done."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="the rest keep their figures")
    record = ROOT / "results" / f"{name}.json"
    for part in start(parser).only:
        measured = parts[part]()
        kept = json.loads(record.read_text()) if record.exists() else {}
        hardware = kept.get("hardware", {}) | {part: machine()}
        save(name, kept | measured | {"hardware": hardware})
