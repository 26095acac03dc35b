"""The runs of reference.yaml. Writes results/reference/, which holds no data set text."""

import argparse
import shutil
from pathlib import Path

import pandas
import yaml

import selfinstruct
from benchmarks.harness import ROOT, start
from selfinstruct.analysis.intervals import paired_difference
from selfinstruct.analysis.measures import length, unanswered
from selfinstruct.reports.formats import markdown
from selfinstruct.reports.numbers import points, whole
from selfinstruct.reports.tables import Document, TextTable

RUNS = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())["runs"]
PUBLISHED_FILES = ("manifest.json", "summary.json", "contrasts.json", "forest.png")


def side_effects(run: selfinstruct.Run) -> TextTable:
    """The study's claims 5 to 7 are also about length and unanswered responses. They get the same paired test."""
    results = run._results
    board = results.board
    compared = [row for row in results.summary if row.baseline]
    rows = []
    for measure, unit in ((length, 1), (unanswered, 100)):
        scale = max(1, *map(measure, results.record.responses))  # the interval takes scores from 0 to 1
        for row in compared:
            own, baseline = (
                board.scores((row.target, name), measure) / scale for name in (row.condition, row.baseline)
            )
            tally = results.tally((row.target, row.condition))
            found = paired_difference(own, baseline, board.clusters, [tally.draws])
            interval = found.interval(tally.look.level(2 * len(compared)))
            delta, low, high = (points(unit * scale * value / 100) for value in (found.mean, *interval))
            rows.append([row.condition, measure.__name__, delta, f"{low}, {high}"])
    title = "Against the baseline: characters, and % unanswered (the intervals hold together)"
    return TextTable(title, ["condition", "measure", "diff.", "95% CI"], rows, text_columns=2)


def work(responses: pandas.DataFrame) -> TextTable:
    """A local model pays only for the tokens that it computes, which a shared prefix makes few."""
    responses = responses.assign(computed=responses.prompt_tokens - responses.cached_tokens)
    means = responses.groupby("condition", sort=False)[["prompt_tokens", "computed", "completion_tokens"]].mean()
    rows = [[name, *map(whole, counts)] for name, counts in means.iterrows()]
    return TextTable("Tokens for an item", ["condition", "sent", "computed", "generated"], rows)


def publish(run: selfinstruct.Run, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    run.save_plots("png")
    for name in PUBLISHED_FILES:
        shutil.copyfile(run.path / name, folder / name)
    further = Document("Further tables", [side_effects(run), work(run.responses)])
    (folder / "table.md").write_text(f"{selfinstruct.report(run).render('md')}\n{markdown(further)}", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=list(RUNS), help=f"any of {', '.join(RUNS)}")
    parser.add_argument("--pause-after", type=int, metavar="ITEMS", help="for the runs that stop when settled")
    arguments = start(parser)
    for name in arguments.runs:
        overrides = RUNS[name].get("set", {})
        if overrides.get("design", {}).get("until") == "settled":
            overrides = overrides | {"design.pause_after": arguments.pause_after}
        command = selfinstruct.search if "search" in overrides else selfinstruct.run
        run = command(RUNS[name]["experiment"], set=overrides, out=ROOT / "results" / f"{name}-reference")
        print(run)
        if not run.complete:
            raise SystemExit(1)
        publish(run, ROOT / "results" / "reference" / name)


if __name__ == "__main__":
    main()
