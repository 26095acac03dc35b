import itertools
from pathlib import Path

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import selfinstruct
from selfinstruct import InputError
from selfinstruct.reports.plots import figures, pareto_front


@pytest.mark.parametrize(("format", "magic"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_plots_are_saved_without_type_3_fonts(run, format, magic):
    files = {path.name: path.read_bytes() for path in run.save_plots(format, "plots")}
    assert list(files) == [f"{name}.{format}" for name in ("forest", "shots", "cost")]
    for content in files.values():
        assert content.startswith(magic)
        assert b"/Type3" not in content


def test_a_users_plot_is_not_replaced(small):
    Path("cost.svg").write_text("mine")
    with pytest.raises(InputError, match=r"cost\.svg"):
        selfinstruct.run(small).save_plots("svg", ".")
    assert Path("cost.svg").read_text() == "mine"
    assert not Path("forest.svg").exists()


def test_a_condition_keeps_its_colour_and_the_pareto_front_is_ringed(run):
    small, large = run.plots()["cost"].axes
    assert [line.get_color() for line in small.lines] == [line.get_color() for line in large.lines]
    rings = [next(line for line in axes.lines if line.get_gid() == "pareto") for axes in (small, large)]
    assert [{round(x) for x in ring.get_xdata()} for ring in rings] == [{100, 250}, {100}]


def test_a_tie_beats_nothing():
    prices = {"dear": 3, "cheap": 1, "twin": 1, "poor": 2, "no better": 4}
    accuracies = {"dear": 90, "cheap": 50, "twin": 50, "poor": 50, "no better": 90}
    assert pareto_front(prices, accuracies) == ["cheap", "twin", "dear"]


def forest_texts(run):
    return [text.get_text() for text in run.plots()["forest"].axes[0].texts]


def test_the_forest_has_each_rows_numbers_and_draws_its_bar_to_scale(run):
    texts = forest_texts(run)
    at = texts.index("why (1 shot)")
    row = texts[at : texts.index("why (2 shots)")]
    stored = run.summary.query("target == 'small' and condition == 'why[shots=1]'").iloc[0]
    accuracy = f"{100 * stored.ci_low:.1f}, {100 * stored.ci_high:.1f}"
    difference = f"{100 * stored.delta_low:+.1f}, {100 * stored.delta_high:+.1f}"
    assert row[-6:] == ["93.3%", accuracy, "30 items", "+60.0", difference, "better"]
    assert "publ. 46.48" in texts
    axes = run.plots()["forest"].axes[0]
    zero, bar = axes.lines[4:6]  # after the rules of the heading and the target, and the baseline's two lines
    edge = axes.collections[0].get_paths()[0].vertices[:, 0].max()
    per_point = (edge - zero.get_xdata()[0]) / 5
    expected = [100 * stored.delta_low, 60, 100 * stored.delta_high]
    assert (bar.get_xdata() - zero.get_xdata()[0]) / per_point == pytest.approx(expected)


def test_a_forest_that_is_cut_short_says_so(run, monkeypatch):
    monkeypatch.setattr("selfinstruct.reports.forest._MOST_ROWS", 5)
    assert forest_texts(run)[-1] == "The tables have 10 more."


def test_many_lines_become_small_multiples_and_no_labels_collide(small):
    grid = {"rationale": ["none", "dataset", "dummy"], "reminder": ["none", "reiterate"], "shots": [1, 2]}
    small["conditions"] = {"none": {}, "a-grid-with-a-long-name": grid}
    small["data"]["limit"] = 6
    drawn = figures(selfinstruct.run(small)._results, for_page=True)
    assert len(drawn["shots"].axes) == 6
    for figure in drawn.values():
        FigureCanvasAgg(figure).draw()
        texts = [*figure.texts, *(text for legend in figure.legends for text in legend.texts)]
        for axes in figure.axes:
            texts += axes.texts
            if not axes.axison:
                continue
            texts += [axes.xaxis.label, axes.yaxis.label, *axes.get_children()[-4:-1]]  # these are its titles
            low, high = sorted(axes.get_ylim())
            texts += [text for text in axes.get_yticklabels() if low <= text.get_position()[1] <= high]
        boxes = {text: text.get_window_extent() for text in texts if text.get_text()}
        assert [(a, b) for a, b in itertools.combinations(boxes, 2) if boxes[a].overlaps(boxes[b])] == []
        assert [text for text, box in boxes.items() if box.x0 < 0 or box.x1 > figure.bbox.x1] == []
