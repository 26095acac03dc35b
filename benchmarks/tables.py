"""`make docs`: write the tables of measured figures into README.md, docs/ and results/.

A page marks a region with the lines `<!-- table: NAME -->` and `<!-- end -->`. The function called NAME fills it.
To add a table, write a function under `@table` that yields a dict for each row, whose keys are the headings.
A function may instead return finished Markdown.
"""

import json
import re
import statistics
import tempfile
from pathlib import Path

import selfinstruct
from selfinstruct.core.rows import grouped

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("results/*.md"))]
REGION = re.compile(r"^<!-- table: (\w+) -->\n.*?^<!-- end -->", re.M | re.S)
DATA_SETS = {"esnli": "e-SNLI", "gsm8k": "GSM8K", "banking77": "Banking77", "svamp": "SVAMP"}
SEARCHES = ("search", "search-banking77", "search-svamp")
SHARE = ("value", "value_low", "value_high")
TABLES = {}


def table(function):
    TABLES[function.__name__] = function
    return function


def markdown(rows):
    """A column of numbers is aligned to the right. A row may leave out any of the first row's columns."""
    cells = [[str(row.get(heading, "")) for heading in rows[0]] for row in rows]
    is_numeric = [all(re.match(r"[\d+−]|$", cell) for cell in column) for column in zip(*cells, strict=True)]
    heading, *body = (f"| {' | '.join(line)} |" for line in [rows[0], *cells])
    return "\n".join([heading, "".join("|--:" if numeric else "|---" for numeric in is_numeric) + "|", *body])


def filled(text):
    def region(match):
        made = TABLES[match[1]]()
        return (
            f"<!-- table: {match[1]} -->\n\n{made if isinstance(made, str) else markdown(list(made))}\n\n<!-- end -->"
        )

    return REGION.sub(region, text)


def results(name):
    return json.loads((ROOT / "results" / f"{name}.json").read_text("utf-8"))


def only(rows, **wanted):
    (row,) = [row for row in rows if wanted.items() <= row.items()]
    return row


def percent(share, digits=1):
    return f"{100 * share:.{digits}f}"


def spread(shares):
    shares = list(shares)
    return f"{percent(min(shares))} to {percent(max(shares))}"


def interval(points, low, high):
    return f"{points:+.1f} ({low:+.1f}, {high:+.1f})".replace("-", "−")


def difference(row):
    """A row of a run's summary.json or measures.json, in points."""
    return interval(*(100 * row[key] for key in ("delta", "delta_low", "delta_high")))


def task_of(run):
    data = results(f"reference/{run}/manifest")["experiment"]["data"]
    return DATA_SETS[(data.get("test") or data["source"]).partition(":")[0]]


# The reference runs


SMALL, LARGE = "transformers:HuggingFaceTB/SmolLM2-1.7B-Instruct", "transformers:HuggingFaceTB/SmolLM3-3B"
MARGIN = 5

# Each claim's comparisons: the run, the target, both conditions, the study's difference, and what the claim expects.
CLAIMS = {
    "1. Demonstrations beat none": [("table1", SMALL, "no-rationale", "zero-shot", 6.2, "effect")],
    "2. A helper's short rationales beat people's, e-SNLI's and none": [
        ("table1", SMALL, "helper-short", "person-short", 5.7, "effect"),
        ("table1", SMALL, "helper-short", "e-snli", 15.8, "effect"),
        ("table1", SMALL, "helper-short", "no-rationale", 9.9, "effect"),
    ],
    "3. e-SNLI's rationales do worse than none": [("table1", SMALL, "e-snli", "no-rationale", -5.9, "effect")],
    "4. Detailed rationales hurt a small model, but not a larger one": [
        ("table1", SMALL, "helper-detailed", "helper-short", -8.7, "effect"),
        ("table4", LARGE, "helper-detailed", "helper-short", 1.4, "no loss"),
    ],
    "5. A second shot adds no accuracy": [("table2", SMALL, "2-shot", "1-shot", 0.3, "no effect")],
    "6. Reminders of the task help": [("table3", SMALL, "both", "2-shot", 5.7, "effect")],
    "7. Dummy rationales do as well as real ones": [("table5", SMALL, "dummy", "2-shot", 1.6, "no loss")],
    "8. Wrong labels cost nothing, but shuffled rationales and labels do": [
        ("table5", SMALL, "random-label", "2-shot", -0.6, "no loss"),
        ("table5", SMALL, "random-both", "2-shot", -10.7, "effect"),
    ],
}


def compared(run, condition, baseline, target=SMALL):
    """A comparison of a reference run, whichever of the two conditions was the other's baseline."""
    rows = [row for name in ("summary", "contrasts") for row in results(f"reference/{run}/{name}")]
    if any((row["condition"], row["baseline"]) == (condition, baseline) for row in rows):
        return only(rows, target=target, condition=condition, baseline=baseline)
    row = only(rows, target=target, condition=baseline, baseline=condition)
    return row | {"delta": -row["delta"], "delta_low": -row["delta_high"], "delta_high": -row["delta_low"]}


def verdict_on_claim(row, published, expected):
    """The rule that reference.yaml fixed before the runs."""
    low, high = 100 * row["delta_low"], 100 * row["delta_high"]
    if expected == "effect":
        low, high = (low, high) if published > 0 else (-high, -low)
        holds, fails = low > 0, high < abs(published)
    elif expected == "no loss":
        holds, fails = low > -MARGIN, high < 0
    else:
        holds, fails = low > -MARGIN and high < MARGIN, low > 0 or high < 0
    return "supported" if holds else "not reproduced" if fails else "undecided"


@table
def claims():
    models = {SMALL: "1.7B", LARGE: "3B"}
    for claim, parts in CLAIMS.items():
        for place, (run, target, condition, baseline, published, expected) in enumerate(parts):
            row = compared(run, condition, baseline, target)
            yield {
                "claim": "" if place else claim,
                "comparison": f"`{condition}` − `{baseline}`",
                "model": models[target],
                "items": f"[{row['n_paired']:,}](../results/reference/{run}/table.md)",
                "the study": f"{published:+.1f}".replace("-", "−"),
                "here": difference(row),
                "verdict": verdict_on_claim(row, published, expected),
            }


def marked(row):
    """A difference, in bold where it is significant. A baseline has none."""
    if not row.get("verdict"):
        return ""
    return f"**{difference(row)}**" if row["delta_low"] > 0 or row["delta_high"] < 0 else difference(row)


@table
def sources():
    prompts = {
        "no-rationale": "Demonstrations without rationales",
        "person-short": "Experts' short rationales",
        "e-snli": "e-SNLI's rationales",
        "helper-short": "The helper's short rationales",
        "helper-detailed": "The helper's detailed rationales",
        "asked": "No demonstrations, and a request for one sentence of reasoning",
        "zero-shot": "No demonstrations",
    }
    measures = results("reference/table1/measures")
    for name, prompt in prompts.items():
        accuracy, f1 = (only(measures, condition=name, measure=measure) for measure in ("accuracy", "macro-f1"))
        yield {
            "prompt": f"{prompt} (`{name}`)",
            "accuracy, %": percent(accuracy["value"]),
            "difference": marked(accuracy),
            "macro F1": percent(f1["value"]),
            "difference in F1": marked(f1),
        }


@table
def mathematics():
    prompts = {
        "no-rationale": "Demonstrations without rationales",
        "told": "Rationales of a helper that is told the answer",
        "solved": "Rationales of a helper that solves the problem",
        "worked": "People's solutions",
        "asked": "No demonstrations, and a request to reason",
    }
    for name, prompt in prompts.items():
        row = only(results("reference/gsm8k/summary"), condition=name)
        yield {
            "prompt": f"{prompt} (`{name}`)",
            "items": row["n"],
            "accuracy, %": percent(row["accuracy"]),
            "difference": marked(row),
            "response tokens": f"{row['length_tokens']:.0f}",
        }


@table
def faithfulness():
    for run in ("faithfulness-esnli", "faithfulness-gsm8k"):
        for name, rows in grouped(results(f"reference/{run}/faithfulness"), lambda row: row["condition"]).items():
            shares = {
                f"`{row['test']}`": "{} ({}, {})".format(*(percent(row[key], 0) for key in SHARE)) for row in rows
            }
            task = f"[{task_of(run)}](../results/reference/{run}/table.md)"
            yield {"task": task, "rationales": f"`{name}`", **shares}


@table
def scoring_rules():
    for run in ("table2-base", "table3-base", "table5-base"):
        for row in results(f"reference/{run}/summary"):
            if row["verdict"]:
                stated = only(results(f"reference/{run}/summary-stated"), condition=row["condition"])
                name = f"[`{row['condition']}`](../results/reference/{run}/table.md)"
                yield {"condition": name, "last-word rule": marked(row), "stated rule": marked(stated)}


@table
def many_classes():
    for row in results("reference/banking77/summary"):
        yield {"demonstrations": row["condition"], "accuracy, %": percent(row["accuracy"]), "difference": marked(row)}


@table
def example():
    """The README's experiment file, with the first answer and the table that its reference run printed."""
    experiment = (ROOT / "experiments" / "word-problems.yaml").read_text("utf-8")
    answer, *rest = (ROOT / "results/reference/word-problems/printed.txt").read_text("utf-8").split("\n\n")
    printed = next(paragraph for paragraph in rest if "95% CI" in paragraph and "──" in paragraph)
    rows = printed[printed.index("condition ") : printed.index("Diff. is")]
    lead = "It ships with its data. `selfinstruct run word-problems` prints this, though figures vary by machine:"
    return f"```yaml\n{experiment}```\n\n{lead}\n\n```text\n{answer}\n\n{rows}```"


@table
def findings():
    """The figures, the winner and each word on significance come from the results."""

    def effect(row):
        size = f"{100 * abs(row['delta']):.0f} points"
        return {"better": f"raised accuracy by {size}", "worse": f"lowered accuracy by {size}"}.get(
            row["verdict"], "made no significant difference"
        )

    experts, helper = (compared("table1", name, "no-rationale") for name in ("person-short", "helper-short"))
    told, asked = (compared("gsm8k", name, "no-rationale") for name in ("told", "asked"))
    wrong = compared("table5", "random-label", "2-shot")
    return "\n".join(
        [
            f"- On {task_of('table1')} ({experts['n_paired']:,} items), experts' rationales {effect(experts)}, and a "
            f"3B model's {effect(helper)}. Both came from a pool of only 115 demonstrations.",
            f"- On {task_of('gsm8k')} ({told['n_paired']} items), a 3B model's rationales {effect(told)}, but merely "
            f"asking for reasoning also {effect(asked)}.",
            f"- On {task_of('table5')} ({wrong['n_paired']:,} items, the same pool), wrong labels in the "
            f"demonstrations {effect(wrong)}. The study found that they cost nothing.",
        ]
    )


@table
def search_gains():
    for run in SEARCHES:
        row = only(results(f"reference/{run}/summary"), condition="searched")
        search = results(f"reference/{run}/manifest")["search"]
        won = [(turn["after"], turn["lever"]) for turn in search["rounds"] if turn["after"] != turn["before"]]
        yield {
            "task": f"[{task_of(run)}](reference/{run}/table.md)",
            "test items": row["n_paired"],
            "accuracy, %": f"{percent(row['baseline_accuracy_paired'])} → {percent(row['accuracy_paired'])}",
            "gain, with its 95% interval": difference(row),
            "winning changes (lever)": "; ".join(
                f"{search['entrants'][number]['change']} ({lever})" for number, lever in won
            ),
        }


@table
def search_against_dspy():
    for run in SEARCHES:
        measured = results("search")[run]
        lead = measured["ours, half the budget"]["against_the_best"]
        yield {
            "task": task_of(run),
            **{name: f"{own['accuracy']:.0f} ({own['requests']:,})" for name, own in measured.items()},
            "DSPy's best": lead["optimiser"],
            "ours at half the budget minus DSPy's best": interval(lead["difference"], *lead["interval"]),
        }


# Speed and memory


@table
def long_prefix():
    speed = results("speed")
    harness, versions = speed["lm-eval"], speed["versions"]

    def row(engine, run, name, seconds=None):
        memory = None if seconds else run["peak_memory_gb"].get(name)
        seconds = seconds or run["seconds"][name]
        return {
            "engine": engine,
            "seconds": f"{seconds:.1f}",
            "relative time": f"{seconds / run['seconds']['selfinstruct']:.1f}×",
            "peak memory, GB": f"{memory:.1f}" if memory else "",
        }

    rounds = speed["rounds"]
    default = rounds["vllm"][rounds["vllm block size"].index(128)]
    yield row(f"selfinstruct, median of {len(rounds['selfinstruct'])}", speed, "selfinstruct")
    yield row(f"vLLM {versions['vllm']} on CPU, caching prefixes in blocks of 32 tokens, its best run", speed, "vllm")
    yield row("vLLM with its default blocks of 128, one run", speed, "vllm", default)
    yield row(f"lm-evaluation-harness {harness['versions']['lm-eval']} (`hf`, batches of 16)", harness, "lm-eval")
    yield row(f"Lower bound: {speed['floor']['tflop']} TFLOP at this machine's best rate", speed, "floor")


@table
def against_openvino():
    run = results("speed")["openvino"]
    engines = {
        "int8": f"selfinstruct, `quantization: int8`, median of {len(run['rounds']['int8'])}",
        "busy": "selfinstruct, beside one busy process",
        "openvino": f"OpenVINO GenAI {run['version'][:6]}, with 8-bit weights and prefix caching, its best run",
        "floor": f"Lower bound: the 8-bit products alone, at {run['billions_a_second']:,} billion operations a second",
    }
    for name, engine in engines.items():
        memory = run["peak_memory_gb"].get(name)
        yield {
            "engine": engine,
            "seconds": run["seconds"][name],
            "relative time": f"{run['seconds'][name] / run['seconds']['int8']:.1f}×",
            "peak memory, GB": f"{memory:.1f}" if memory else "",
        }


@table
def against_float32():
    run = results("speed")["int8"]
    engines = {"int8": "selfinstruct, 8 bits", "float32": "selfinstruct, float32", "llama.cpp": "llama.cpp, Q8_0"}
    for name, engine in engines.items():
        row = {
            "engine": engine,
            "seconds": f"{run['seconds'][name]:.0f}",
            "peak memory, GB": f"{run['peak_memory_gb'][name]:.1f}",
        }
        if own := run["accuracy"].get(name):
            row["same answer as float32, %"] = percent(run["same_answer"][name], 0)
            row[f"accuracy against float32's {own['float32']}%"] = interval(own["difference"], *own["interval"])
        yield row


@table
def divergence():
    for model, own in results("speed")["kl"].items():
        yield {"model": model, "mean KL a token": own["kl"], "peak memory, GB": f"{own['peak_memory_gb']:.1f}"}


def time_and_memory(measured):
    return {"seconds": f"{measured['seconds']:.1f}", "peak memory, GB": f"{measured['peak_memory_gb']:.2f}"}


@table
def growth():
    for work, own in results("scale")["cells"].items():
        yield {"work": f"A run of {work}", "prefix tokens": f"{own['tokens']['prefix']:,}", **time_and_memory(own)}


@table
def overhead():
    scale = results("scale")
    for work, own in {
        "Run, score and report 100,000 cached responses": scale["overhead"]["100000 cached responses"],
        "The same into a new folder": scale["overhead"]["100000 cached responses, in a new folder"],
        "The same with 100,000 new responses": scale["overhead"]["100000 new responses"],
        "Read a CSV pool of 55,000 rows and draw from it": scale["pool"]["55000 rows"],
        "The same with 550,000 rows": scale["pool"]["550000 rows"],
        "Make 1,000 draws from 550,000 rows that are already read": scale["choosing"]["blocks from 550000 rows"],
        "Retrieve eight rows for each of Banking77's 3,080 test items": scale["choosing"]["banking77"],
    }.items():
        yield {"work": work, **time_and_memory(own)}


@table
def commands():
    sizes = results("scale")["commands"]
    for name in sizes["small"]:
        cells = {size: " / ".join(map(str, own.get(name, {}).values())) for size, own in sizes.items()}
        yield {"command": f"`{name}`", **cells}


@table
def page_sizes():
    pages = results("scale")["page"]
    for run, own in {
        "12 conditions × 3 seeds × 512 items": pages["12 x 3 x 512"],
        "3,000 responses of 20 KB": pages["3000 x 20 KB"],
    }.items():
        yield {
            "`report.html` for": run,
            "MB": own["megabytes"],
            "seconds to open": f"{own['open_seconds']:.1f}",
            "seconds for a first search": f"{own['filter_seconds']:.1f}",
        }


@table
def workers():
    for name in ("one worker", "two workers", "one process, two threads"):
        own = results("workers")[name]
        yield {"set-up": name, "seconds": own["seconds"], "speed-up": f"{own['speed-up over one worker']:.2f}×"}


@table
def predict():
    for kind, responses in {"short responses": "One sentence", "long responses": "About 2 KB"}.items():
        for rows, own in results("predict")[kind].items():
            count = f"{int(rows.removesuffix(' rows')):,}"
            yield {"responses": responses, "rows": count, "CPU seconds": own["cpu_seconds"], **time_and_memory(own)}


# Simulations


@table
def power():
    for (world, gain), rows in grouped(results("verdicts")["power"], lambda row: (row["world"], row["gain"])).items():
        found = {
            f"{row['conditions']} conditions": f"{percent(row['found'], 0)} ({percent(row['dunnett_found'], 0)})"
            for row in rows
        }
        yield {"simulated data": world.capitalize(), "true gain": percent(gain, 0), **found}


@table
def raised_limits():
    for row in results("verdicts")["raised_limits"]:
        yield {
            "final limit": f"{row['limit']:,}",
            "found after raising from 500, %": percent(row["found"], 0),
            "found as the first limit, %": percent(row["found_as_the_first_limit"], 0),
            "verdicts withdrawn, %": percent(row["withdrew"], 0),
        }


@table
def advice():
    for limit, rows in grouped(results("verdicts")["advice"], lambda row: row["limit"]).items():
        decided = {f"true gain of {100 * row['gain']:g}": percent(row["came_true"], 0) for row in rows}
        yield {"first limit": limit, **decided}


@table
def false_verdicts():
    uses = {
        "whole file of 40": "A whole file of 40 items",
        "whole file of 2000": "A whole file of 2,000 items",
        "limit 500 of 10000": "A `limit` of 500",
        "limit 24, then 500 of 10000, then advice": "A trial run, a `limit` of 500, and then the advised limit",
        "limit 500 of 1500, raised by 200 at a time": "A `limit` of 500, raised by 200 at a time",
        "whole file of 300, then 2 more seeds": "Two more seeds, added one at a time",
        "settled, 500": "`until: settled`",
        "settled, limit 200 of 600, then all": "`until: settled`, with a raised limit",
    }
    for use, rows in grouped(results("verdicts")["error_rates"], lambda row: row["use"]).items():
        yield {"use": uses[use], "runs with a false verdict, %": spread(row["misled"] for row in rows)}


@table
def hard_cases():
    verdicts = results("verdicts")
    cases = {row["case"].capitalize(): row["misled"] for row in verdicts["hard_cases"] if "misled" in row}
    cases |= {f"{row['items']:,} items, with a pool of {row['pool']}": row["misled"] for row in verdicts["pools"]}
    for case, share in cases.items():
        yield {"case": case, "runs with a false verdict, %": percent(share)}


@table
def coverage():
    for measure, rows in grouped(results("best")["measures"], lambda row: row["measure"]).items():
        yield {"measure": measure, **{f"{row['items']:,} items": percent(row["covered"]) for row in rows}}


@table
def until_best():
    for row in results("best")["best"]:
        yield {
            "conditions": row["contest"].capitalize(),
            "a change is recommended, %": percent(row["changed"]),
            "a change is wrongly recommended, %": percent(row["changed_wrongly"]),
            "the ranking settles on a condition that is a margin behind, %": percent(row["named_wrongly"]),
            "requests": f"{row['requests']:,.0f}",
        }


@table
def gate():
    for row in sorted(results("gate")["gates"], key=lambda row: row["conditions"]):
        yield {
            "conditions": row["conditions"],
            "accuracy, %": percent(row["accuracy"], 0),
            "answers are redrawn": row["redrawn"],
            "an unchanged prompt passes, %": percent(row["unchanged_passes"]),
            "a prompt that is 5 points worse fails, %": percent(row["margin_worse_fails"]),
        }


@table
def block_sizes():
    blocks = results("blocks")
    for size, own in blocks["sizes"].items():
        minutes = {
            f"minutes, at a spread of {percent(blocks['deviation_between_draws'][case])} ({case})": minutes
            for case, minutes in own["minutes_for_5_points"].items()
            if case != "planned"
        }
        yield {
            "`block`": size,
            "items in a block": own["items_in_a_block"],
            "seconds an item": own["seconds_an_item"],
            **minutes,
        }


# Compression


@table
def compaction():
    tasks = {
        "colours": "Six classes named as colours, two draws",
        "animals": "Six other classes named as animals",
        "all": "Those two together",
        "esnli": "e-SNLI, 4-shot with rationales",
        "shipped": "The shipped `gist` experiment: the colours, another draw",
    }
    prompts = {"full": "full prompt", "instruction": "instruction alone", "compact": "`compact`"}
    prompts |= {"permuted": "`compact` from wrong labels", "cut": "`cut`", "soft": "`soft`", "gist": "`gist`"}
    for part, task in tasks.items():
        own = results("compact")[part]
        cells = {name: percent(share) for name, share in own["accuracy"].items()}
        for name in own["kept"].keys() & {"compact", "soft", "gist"}:
            cells[name] += f" ({own['kept'][name]:.0%})"
        yield {
            "task": task,
            "compression": f"{own['compression']:.0f}× to {own['tokens']:.0f} tokens" if "tokens" in own else "",
            "items": own["items"],
            **{heading: cells.get(name, "") for name, heading in prompts.items()},
        }


@table
def compaction_time():
    compact = results("compact")
    long, median = compact["long"], statistics.median(compact["seconds_to_fit"])
    return (
        f"Fitting a prefix of about 1,100 tokens took a median of {median:.0f} s. "
        f"Fitting {long['full']['prefix_tokens']:,} tokens into {long['compact']['prefix_tokens']} took "
        f"{long['seconds_to_fit']} s, and an item then took {long['compact']['seconds_an_item']:.2f} s in place of "
        f"{long['full']['seconds_an_item']:.2f} s. That fit pays for itself from {long['pays_from_items']} items."
    )


@table
def fidelity():
    def row(method, own, control):
        return {
            "method": f"`{method}`",
            "tokens": own["tokens"],
            "compression": f"{own['compression']:.0f}×",
            "KL": f"{own['kl']:.2f}",
            "KL of `cut`": f"{own['kl_cut']:.2f}",
            "KL of the control": f"{control:.2f}",
            "gap closed": f"{own['gap_closed']:.2f}",
        }

    soft, gist = results("gist")["soft"], results("gist")["gist"]
    yield from (row("soft", own, soft["kl_no_prefix"]) for own in soft["curve"])
    yield row("gist", gist, gist["kl_other_gist"])


# Scores of rationales


@table
def judge():
    scores = {
        "quality": "`quality`",
        "quality_unrated": "`quality`, trained without ratings",
        "likelihood": "GPT-3's own likelihood, which `quality` never sees",
        "masked": "`masked`",
        "length": "Shortness",
    }
    for name, score in scores.items():
        yield {"score": score, "AUC": f"{results('judge')['auc'][name]:.3f}"}


@table
def judge_controls():
    for control, own in results("judge")["controls"].items():
        row = {"rationales": control.replace("own", "as written")}
        for score in ("masked", "quality"):
            row[f"mean `{score}`"] = f"{own[score]:.2f}"
            row[f"AUC of `{score}`"] = "" if control == "own" else f"{own[f'{score}_auc']:.2f}"
        yield row


@table
def grader():
    for score, own in results("grader")["auc"].items():
        yield {
            "score": f"`{score}`",
            "AUC, with its 95% interval": "{auc:.2f} ({ci_low:.2f}, {ci_high:.2f})".format(**own),
        }


# What the guides' commands print


@table
def imported():
    """The product's own table for the two files that the guide shows."""
    guide = (ROOT / "docs" / "compare-outputs.md").read_text("utf-8")
    with tempfile.TemporaryDirectory() as folder:
        files = {Path(folder, name): text for name, text in re.findall(r"`(\S+)`:\n\n```csv\n(.*?)```", guide, re.S)}
        for path, text in files.items():
            path.write_text(text, "utf-8")
        shown = selfinstruct.import_responses(*files, out=Path(folder, "sums")).render("md", table="accuracy")
    return "\n".join(line for line in shown.splitlines() if line.startswith("|"))


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page.read_text("utf-8")), "utf-8")
