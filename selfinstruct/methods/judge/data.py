"""What a judge learns from: the pool's rationales, and people's ratings of rationales."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from selfinstruct.core.errors import InputError, RunError, counted, log
from selfinstruct.core.hashing import stable_hash
from selfinstruct.core.text import folded, shortened
from selfinstruct.core.types import Example
from selfinstruct.corpus.examples import LabelledRows, expected_columns
from selfinstruct.corpus.tables.formats import read_table
from selfinstruct.corpus.tables.table import Row, Table
from selfinstruct.experiment.condition import Condition
from selfinstruct.methods.judge.cases import Case, case_of
from selfinstruct.prompting.helper import RationaleWriter, helper_spec
from selfinstruct.prompting.sheet import Sheet
from selfinstruct.runs.design import Design
from selfinstruct.runs.study import Study
from selfinstruct.tasks.base import Task

_MOST_EXAMPLES = 20_000
_MOST_FROM_HELPER = 1000  # each costs a request
_FEWEST_IN_A_CLASS = 4
_FEWEST_VERDICTS = 10
_VERDICTS = dict.fromkeys(("yes", "y", "true", "1", "1.0"), "yes") | dict.fromkeys(("no", "n", "false", "0", "0.0"), "")
# The file of Wiegreffe et al. 2022 has a row for each rater, with five rationales and the numbers of those accepted.
_CHOSEN = "Answer.acceptable"
_NLI_LABELS = {"true": "entailment", "false": "contradiction", "neither": "neutral"}


def pool_cases(design: Design, source: str, column: str | None, most: int | None) -> list[Case]:
    """The pool's rationales from a source, without the experiment's own demonstrations, which are to be scored."""
    study = design.study
    shown = {example.key for variant in study.variants for drawn in design.drawn(variant) for example in drawn}
    design_spec = study.experiment.design
    if design_spec and not design_spec.pool and len(shown) > len(study.pool.examples) / 2:
        shown = set()  # its blocks leave too few other rows, so the report warns that the judge has seen them
    pool = [example for example in study.pool.examples if example.key not in shown]
    pool.sort(key=lambda example: stable_hash("judge", example.key))
    most = most or (_MOST_FROM_HELPER if source == "helper" else _MOST_EXAMPLES)
    if source == "helper":
        texts = _from_helper(study, pool[:most])
    elif source == "dataset":
        texts = [example.rationale for example in pool]
    else:
        sheet = Sheet(Path(source).expanduser(), study.task, column)
        texts = [sheet.rationale(example) for example in pool]
    given = [(example, text) for example, text in zip(pool, texts, strict=False) if text][:most]
    cases = list(filter(None, (case_of(example, text, study.task) for example, text in given)))
    counts = Counter(case.example.label for case in cases)
    for label in study.task.labels:
        if counts[label] < _FEWEST_IN_A_CLASS:
            raise InputError(
                f"--rationale {source}: apart from the experiment's own demonstrations, this source has "
                f"{counted(counts[label], 'rationale')} for {label!r}. A judge needs at least {_FEWEST_IN_A_CLASS} "
                "for each class, and thousands to work well. Choose dataset, helper or a file, or use a larger pool."
            )
    return cases


def _from_helper(study: Study, examples: Sequence[Example]) -> list[str | None]:
    """Rationales asked for as in the experiment's first condition with a helper, and through the same cache."""
    asking = (variant.condition for variant in study.variants if variant.condition.rationale == "helper")
    condition = next(asking, Condition())
    spec = helper_spec(study.file, study.templates.of(condition), condition)
    writer = RationaleWriter(study.experiment.helper_attempts, study.experiment.helper_checks)
    jobs = [writer.job(spec, example) for example in examples]
    writer.write(study.models)
    for job in jobs:
        if job.request_failed:
            raise RunError(f"The rationale of {job.example.id} {job.problem}. The same command retries it.")
    if writer.failed:
        log.warning("Left out %s that failed the helper's checks.", counted(len(writer.failed), "rationale"))
    return [job.rationale for job in jobs]


def rated_cases(study: Study, path: Path) -> list[tuple[Case, bool]]:
    ratings = read_ratings(path, study.task)
    rated = []
    for example, accepted in ratings:
        case = case_of(example, example.rationale, study.task)
        if case and example.key not in study.corpus.tested:
            rated.append((case, accepted))
    left_out = len(ratings) - len(rated)
    if left_out:
        log.warning(
            "%s: left out %s whose item is a test item, or whose rationale is only an answer.",
            path,
            counted(left_out, "rating"),
        )
    verdicts = Counter(accepted for _, accepted in rated)
    if min(verdicts[True], verdicts[False]) < _FEWEST_VERDICTS:
        raise InputError(
            f"{path}: it has {verdicts[True]:,} accepted and {verdicts[False]:,} rejected rationales. A judge needs "
            f"at least {_FEWEST_VERDICTS} of each, and a thousand or more to work well."
        )
    return rated


def read_ratings(path: Path, task: Task) -> list[tuple[Example, bool]]:
    """Each rated example with its verdict. Rows with one item and rationale are several raters': the majority wins."""
    table = read_table(path, [*expected_columns(task), "accepted", _CHOSEN])
    table = _one_rationale_a_row(table) if table.find([_CHOSEN]) else table
    rationale = table.require(task.column_names("rationale"))
    accepted = table.require(["accepted"], "It holds yes or no for each rationale.")
    reading = LabelledRows(replace(table, rows=_checked(table, rationale, accepted)), task, [accepted])
    if reading.dropped:
        raise InputError(f"{path}: it has {' and '.join(reading.drops())}. Complete or remove them.")
    raters: dict[tuple[str, str, str | None], list[Example]] = defaultdict(list)
    for example in reading.examples:
        raters[example.key, example.label, example.rationale].append(example)
    return [
        (rows[0], 2 * sum(bool((row.columns or {})[accepted]) for row in rows) > len(rows)) for rows in raters.values()
    ]


def _checked(table: Table, rationale: str, accepted: str) -> Iterator[Row]:
    for line, row in table.rows:
        cell = table.text(line, row, accepted)
        verdict = folded(cell)
        if verdict not in _VERDICTS:
            raise InputError(f"{table.place(line)}: {accepted!r} must be yes or no, not {shortened(cell)!r}.")
        if not table.text(line, row, rationale):
            raise InputError(f"{table.place(line)}: {rationale!r} is blank, so there is nothing to rate.")
        yield line, row | {accepted: _VERDICTS[verdict]}


def _one_rationale_a_row(table: Table) -> Table:
    names = ("premise", "hypothesis", "gold_label", *(f"explanation_{number}" for number in range(1, 6)))
    given = [table.require([f"Input.{name}"]) for name in names]
    chosen = table.require([_CHOSEN])
    columns = ["premise", "hypothesis", "label", "rationale", "accepted"]

    def rows() -> Iterator[Row]:
        for line, row in table.rows:
            premise, hypothesis, label, *rationales = (table.text(line, row, column) for column in given)
            item = premise, hypothesis, _NLI_LABELS.get(folded(label), label)
            for number, rationale in enumerate(rationales, start=1):
                verdict = "yes" if str(number) in table.text(line, row, chosen).split("|") else "no"
                yield line, dict(zip(columns, (*item, rationale, verdict), strict=True))

    return replace(table, columns=columns, rows=rows())
