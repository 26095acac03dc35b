"""The study's tables on a small model. Writes results/reference/, which holds no data set text."""

import argparse
import shutil
from pathlib import Path

import selfinstruct
from benchmarks.harness import REFERENCE_MODEL, ROOT, start
from selfinstruct.analysis.intervals import holm, paired_difference
from selfinstruct.reports.formats import markdown
from selfinstruct.reports.tables import Document, TextTable, p_text, percent, points

TABLES = ("table1", "table2", "table3", "table5")
# The study's claims 2 and 4 compare these, beside what the table itself does.
CONTRASTS = {
    "table1": [["helper-short", "person-short"], ["helper-short", "e-snli"], ["helper-detailed", "helper-short"]]
}


def by_seed(run: selfinstruct.Run) -> TextTable:
    results = run._results
    rows = [[place[1], *map(percent, results.board.tally(place).headline.mean(axis=0))] for place in results.places]
    return TextTable(
        f"Accuracy in % with each seed ({results.rule} rule)", ["condition", *map(str, results.seeds)], rows
    )


def side_effects(run: selfinstruct.Run) -> TextTable:
    """The study's claims 5 to 7 are also about length and unanswered responses. They get the same paired test."""
    results, responses = run._results, run.responses
    responses = responses.assign(length=responses.response.str.len(), unanswered=100 * responses.predicted.isna())
    rows = []
    for measure in ("length", "unanswered"):
        values = responses.pivot(index="id", columns=["condition", "seed"], values=measure).loc[
            list(results.board.item_rows)
        ]
        scale = max(1, values.max(axis=None))  # the test takes scores from 0 to 1
        for row in results.summary:
            if not row.baseline:
                continue
            own, baseline = (values[name].to_numpy() / scale for name in (row.condition, row.baseline))
            found = paired_difference(own, baseline, results.board.clusters)
            delta, low, high = (points(scale * value / 100) for value in (found.delta, found.low, found.high))
            rows.append(([row.condition, measure, delta, f"{low}, {high}"], found.p_value))
    corrected = holm([p_value for _, p_value in rows])
    return TextTable(
        f"Against the baseline: characters, and % unanswered ({results.rule} rule; p corrected within this table)",
        ["condition", "measure", "diff.", "95% CI", "p"],
        [[*cells, p_text(p_value)] for (cells, _), p_value in zip(rows, corrected, strict=True)],
        text_columns=2,
    )


def publish(run: selfinstruct.Run, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("manifest.json", "summary.json"):
        shutil.copyfile(run.path / name, folder / name)
    by_rule = [selfinstruct.report(run, scoring=rule) for rule in ("last-word", "stated")]
    further = [table(report) for table in (by_seed, side_effects) for report in by_rule]
    parts = [*(report.render("md") for report in by_rule), markdown(Document("Further tables", further))]
    (folder / "table.md").write_text("\n".join(parts), encoding="utf-8")
    for plot in run.save_plots("png"):
        if plot.stem == "forest":
            shutil.copyfile(plot, folder / plot.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=TABLES)
    parser.add_argument("--limit", type=int, default=120)
    arguments = start(parser)
    for name in arguments.tables:
        run = selfinstruct.run(
            name,
            target=REFERENCE_MODEL,
            helper=REFERENCE_MODEL,
            limit=arguments.limit,
            set={"seeds": [0, 1, 2], "contrasts": CONTRASTS.get(name, [])},
            out=ROOT / "results" / f"{name}-reference",
        )
        print(run)
        if not run.complete:
            raise SystemExit(1)
        publish(run, ROOT / "results" / "reference" / name)


if __name__ == "__main__":
    main()
