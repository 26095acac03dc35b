"""What the table says, and what a reader must know before believing it, in plain sentences."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from selfinstruct.analysis.intervals import ALPHA
from selfinstruct.analysis.results import Results
from selfinstruct.core.errors import counted, listed
from selfinstruct.reports.tables import Row, p_text, percent, points

_ONE_LABEL_SHARE = 0.9


def run_notes(results: Results) -> list[str]:
    return [*_work(results), *_gaps(results), *_warnings(results)]


def findings(rows: Sequence[Row], name_targets: bool = False) -> list[str]:
    clear, unclear = [], defaultdict(list)
    for row in (row for row in rows if row["p_value"] is not None):
        where = f"On {row['target']}, " if name_targets else ""
        if row["p_value"] < ALPHA:
            verb = "beats" if row["delta"] > 0 else "is worse than"
            p = p_text(row["p_value"])
            evidence = f"p < {p[1:]}" if p.startswith("<") else f"p = {p}"
            gap = points(abs(row["delta"]))[1:]
            clear.append(f"{where}{row['condition']} {verb} {row['baseline']} by {gap} points ({evidence}).")
        else:
            unclear[where, row["baseline"]].append(row["condition"])
    return clear + [
        f"{where}{_joined(names)} cannot be told from {baseline} at this size."
        for (where, baseline), names in unclear.items()
    ]


def _joined(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _work(results: Results) -> Iterator[str]:
    usage = results.manifest["usage"]
    if usage["prompt_tokens"]:
        computed = usage["prompt_tokens"] - usage["cached_tokens"]
        rate = (computed + usage["completion_tokens"]) / max(usage["seconds"], 1e-3)
        yield (
            f"{counted(usage['requests'], 'request')} sent {usage['prompt_tokens']:,} prompt tokens, of which "
            f"{computed:,} were computed, and generated {usage['completion_tokens']:,}, in {usage['seconds']:,.0f} s "
            f"({rate:,.0f} computed or generated a second)."
        )


def _gaps(results: Results) -> Iterator[str]:
    manifest = results.manifest
    for name, path in manifest["skipped"].items():
        yield f"{name} needs your rationales. `selfinstruct rationales EXPERIMENT --sheet {path}` writes the sheet."
    yield from manifest["problems"]
    if errors := results.record.errors:
        kinds, example = listed(dict.fromkeys(row["kind"] for row in errors)), errors[0]["message"].rstrip(".")
        yield (
            f"{counted(len(errors), 'request')} ended in errors ({kinds}), such as: {example}. "
            "Errors are in no denominator, and differences use only the items that both sides have."
        )
    if manifest["status"] != "complete":
        state = "still running, or was killed" if manifest["status"] == "running" else manifest["status"]
        yield f"The run is {state}; the same command carries it on."


def _warnings(results: Results) -> Iterator[str]:
    one_label = defaultdict(list)
    for row in results.summary:
        name = row["condition"] + (f" on {row['target']}" if len(results.manifest["targets"]) > 1 else "")
        for label, share in row["predicted_share"].items():
            if share > _ONE_LABEL_SHARE and row["n"] > 1:
                one_label[label].append(name)
        if row["cut_off_reasoning"]:
            yield f"Warning: in {name}, hidden reasoning left no tokens for some answers. Raise generation.max_tokens."
    for label, names in one_label.items():
        yield f"Warning: over {percent(_ONE_LABEL_SHARE)[:-2]}% of the answers are {label!r} in {listed(names)}."
