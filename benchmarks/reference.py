"""The runs of reference.yaml. Writes results/reference/, which holds no data set text."""

import argparse
import shutil
from pathlib import Path

import pandas
import yaml

import selfinstruct
from benchmarks.harness import ROOT, start
from selfinstruct.reports.document import short_document
from selfinstruct.reports.formats import markdown, terminal
from selfinstruct.reports.numbers import whole
from selfinstruct.reports.tables import Document, TextTable

RUNS = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())["runs"]
PUBLISHED_FILES = ("manifest.json", "summary.json", "contrasts.json", "best.json", "measures.json", "forest.png")
OUTCOME_COLUMNS = (
    *("target", "condition", "seed", "draw", "id", "cluster"),
    *("label", "predicted_stated", "predicted_last_word", "correct", "length", "finish_reason", "runs_on"),
)


def work(responses: pandas.DataFrame) -> TextTable:
    """A local model pays only for the tokens that it computes, which a shared prefix makes few."""
    responses = responses.assign(computed=responses.prompt_tokens - responses.cached_tokens)
    means = responses.groupby("condition", sort=False)[["prompt_tokens", "computed", "completion_tokens"]].mean()
    rows = [[name, *map(whole, counts)] for name, counts in means.iterrows()]
    return TextTable("Tokens for an item", ["condition", "sent", "computed", "generated"], rows)


def outcomes(run: selfinstruct.Run) -> pandas.DataFrame:
    """A row for each response, from which the verdicts can be computed again. Clusters are numbered."""
    items = run.items
    clusters = dict(zip(items.id, pandas.factorize(items.cluster)[0], strict=True))
    rows = run.responses
    described = rows.assign(
        cluster=rows.id.map(clusters),
        correct=rows.correct.astype(int),
        length=rows.response.str.len(),
        runs_on=rows.run_on_at.notna().astype(int),
    )
    return described[list(OUTCOME_COLUMNS)]


def publish(run: selfinstruct.Run, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    run.save_plots("png")
    for name in PUBLISHED_FILES:
        shutil.copyfile(run.path / name, folder / name)
    if (run.path / "faithfulness.json").exists():
        shutil.copyfile(run.path / "faithfulness.json", folder / "faithfulness.json")
    outcomes(run).to_csv(folder / "outcomes.csv", index=False)
    (folder / "printed.txt").write_text(terminal(short_document(run._results)), encoding="utf-8")
    report = selfinstruct.report(run)._wide_document()
    report.tables = [table for table in report.tables if table.name != "prompts"]  # a search's, which quotes the data
    pages = [markdown(report), markdown(Document("Further tables", [work(run.responses)]))]
    if run.manifest["experiment"]["scoring"] == "last-word":  # the study's rule, so ours gets its verdicts too
        stated = selfinstruct.report(run, scoring="stated")
        (folder / "summary-stated.json").write_text(stated.render("json"), encoding="utf-8")
        pages.append(stated.render("md", table="accuracy"))
    (folder / "table.md").write_text("\n".join(pages), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=list(RUNS), help=f"any of {', '.join(RUNS)}")
    parser.add_argument("--pause-after", type=int, metavar="ITEMS", help="for the runs that stop when settled")
    arguments = start(parser)
    for name in arguments.runs:
        overrides = RUNS[name].get("set", {})
        if overrides.get("design", {}).get("until", "end") != "end":
            overrides = overrides | {"design.pause_after": arguments.pause_after}
        command = selfinstruct.search if "search" in overrides else selfinstruct.run
        run = command(RUNS[name]["experiment"], set=overrides, out=ROOT / "results" / f"{name}-reference")
        if run.complete and "faithfulness" in RUNS[name]:
            run = selfinstruct.faithfulness(run, **RUNS[name]["faithfulness"])
        print(run)
        if not run.complete:
            raise SystemExit(1)
        publish(run, ROOT / "results" / "reference" / name)


if __name__ == "__main__":
    main()
