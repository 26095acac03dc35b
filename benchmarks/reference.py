"""The study's tables on a small model. Writes results/reference/, which holds no data set text."""

import argparse
import shutil
from pathlib import Path

import selfinstruct
from benchmarks.harness import REFERENCE_MODEL, ROOT, start

TABLES = ("table1", "table2", "table3", "table5")
# The study's claims 2 and 4 compare these, beside what the table itself does.
CONTRASTS = {
    "table1": [["helper-short", "person-short"], ["helper-short", "e-snli"], ["helper-detailed", "helper-short"]]
}


def publish(run: selfinstruct.Run, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("manifest.json", "summary.json"):
        shutil.copyfile(run.path / name, folder / name)
    by_rule = (selfinstruct.report(run, scoring=rule).render("md") for rule in ("last-word", "stated"))
    (folder / "table.md").write_text("\n".join(by_rule), encoding="utf-8")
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
