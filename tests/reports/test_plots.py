import itertools
from pathlib import Path

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import selfinstruct
from selfinstruct import InputError
from selfinstruct.reports.costs import unbeaten


@pytest.mark.parametrize(("format", "magic"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_plots_are_saved_without_type_3_fonts(run, format, magic):
    files = {path.name: path.read_bytes() for path in run.save_plots(format, "plots")}
    assert list(files) == [f"{name}.{format}" for name in ("forest", "shots", "cost")]
    assert all(content.startswith(magic) and b"/Type3" not in content for content in files.values())


def test_a_users_plot_is_not_replaced(small):
    Path("cost.svg").write_text("mine")
    with pytest.raises(InputError, match=r"cost\.svg"):
        selfinstruct.run(small).save_plots("svg", ".")
    assert Path("cost.svg").read_text() == "mine" and not Path("forest.svg").exists()


def test_a_condition_keeps_its_colour_and_the_unbeaten_are_ringed(run):
    small, large = run.plots()["cost"].axes
    assert [line.get_color() for line in small.lines] == [line.get_color() for line in large.lines]
    rings = [next(line for line in axes.lines if line.get_gid() == "unbeaten") for axes in (small, large)]
    assert [{round(x) for x in ring.get_xdata()} for ring in rings] == [{100, 250}, {100}]


def test_a_tie_beats_nothing():
    prices = {"dear": 3, "cheap": 1, "twin": 1, "poor": 2, "no better": 4}
    assert unbeaten(prices, {"dear": 90, "cheap": 50, "twin": 50, "poor": 50, "no better": 90}) == [
        "cheap",
        "twin",
        "dear",
    ]


def test_many_lines_become_small_multiples_and_no_labels_collide(small):
    grid = {"rationale": ["none", "dataset", "dummy"], "reminder": ["none", "reiterate"], "shots": [1, 2]}
    small["conditions"] = {"none": {}, "a-grid-with-a-long-name": grid}
    small["data"]["limit"] = 6
    figures = selfinstruct.run(small).plots()
    assert len(figures["shots"].axes) == 6
    for figure in figures.values():
        FigureCanvasAgg(figure).draw()
        texts = [*figure.texts, *(text for legend in figure.legends for text in legend.texts)]
        for axes in figure.axes:
            texts += [axes.xaxis.label, axes.yaxis.label, *axes.get_children()[-4:-1]]  # these are its titles
            low, high = sorted(axes.get_ylim())
            texts += [text for text in axes.get_yticklabels() if low <= text.get_position()[1] <= high]
        boxes = {text: text.get_window_extent() for text in texts if text.get_text()}
        assert [(a, b) for a, b in itertools.combinations(boxes, 2) if boxes[a].overlaps(boxes[b])] == []
        assert [text for text, box in boxes.items() if box.x0 < 0 or box.x1 > figure.bbox.x1] == []
