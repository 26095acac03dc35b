import json
import random
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

import selfinstruct
from selfinstruct.reports.plots import plots
from tests.reports.scripted import AWKWARD, ITEMS, LONG, RAMBLING, SCRIPT
from tests.support import command_line, write_csv

WIDE_AND_NARROW = pytest.mark.parametrize("width", [1280, 390])
CONTRASTS = Path(__file__).with_name("contrasts.js").read_text()


@pytest.fixture(scope="module")
def tab(browser):
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    tab = context.new_page()
    tab.trouble = []
    tab.on("pageerror", lambda error: tab.trouble.append(error))
    tab.on("console", lambda message: tab.trouble.append(message.text))
    tab.on("dialog", lambda dialog: tab.trouble.append(dialog))
    tab.on("request", lambda request: request.url.startswith(("file:", "blob:")) or tab.trouble.append(request.url))
    return tab


@pytest.fixture
def visit(tab, run):
    def visit(view="", width=1280, of=run):
        tab.goto("about:blank")
        tab.emulate_media(media="screen", color_scheme="light")
        tab.set_viewport_size({"width": width, "height": 800})
        tab.goto(f"{(of.path / 'report.html').resolve().as_uri()}#{view}")
        tab.wait_for_selector("#items[aria-busy=false]", state="attached")
        return tab

    tab.trouble.clear()
    yield visit
    assert tab.trouble == []


def count(page):
    return page.locator("#cases output").first


def forest(page):
    return page.locator("#plot-forest svg:visible")


def svg_texts(path):
    return [text.text for text in ElementTree.parse(path).iterfind(".//{*}text")]


def clipboard(page):
    return page.evaluate("navigator.clipboard.readText()")


def test_the_first_screen_says_what_was_run_and_what_it_found(visit):
    page = visit()
    for fact in ("Natural language inference", "30 test items from t.csv", "small is acme/learner", "int8", "2 draws"):
        expect(page.locator(".setup")).to_contain_text(fact)
    lines = forest(page).locator("text").all_text_contents()
    first = " ".join(lines[lines.index("On small") + 1 : lines.index("why (2 shots)")])
    expect(page.locator(".headlines")).to_be_in_viewport(ratio=1)
    for words in ("why (1 shot)", "with the data set's rationales", "30 items", "+60.0", "better"):
        assert words in first
    assert page.locator(".matrix").first.locator("td").all_inner_texts() == ["0", "20", "0", "0"] * 3
    expect(page.locator(".cards article").first).to_contain_text("40 wrong of 60 answers, over all 2 seeds")


@WIDE_AND_NARROW
def test_each_targets_first_sentence_is_on_the_first_screen_with_its_names_set_off(visit, width):
    small, large, overall = visit(width=width).locator(".headlines .subject").all()
    expect(small.locator(".asked")).to_have_text([re.compile(word) for word in ("^Do", "^Whose", "^What")])
    expect(small).to_contain_text("Use why (1 shot): it beats none")
    expect(small.locator("strong").last.locator(".name")).to_have_text(["why (1 shot)", "none"])
    expect(large).to_contain_text("Keep none")
    expect(large.locator("strong").first).to_be_in_viewport(ratio=1)
    expect(overall).to_contain_text("Use why (1 shot) on small")


@WIDE_AND_NARROW
def test_a_joint_report_has_a_page_with_its_figure(visit, run, small, width, monkeypatch):
    monkeypatch.setattr("selfinstruct.reports.page.plots", plots)
    other = selfinstruct.run(small | {"target": {"backend": "scripted", "model": "acme/learner", "name": "small"}})
    command_line("report", run.path, other.path, "--format", "html")
    page = visit(width=width)
    page.goto(Path("runs.html").resolve().as_uri())
    expect(page.locator(".headlines strong").first).to_contain_text("help significantly in")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("img").count() == 0
    expect(forest(page)).to_contain_text("trial, on small")
    page.get_by_text("Copy Markdown").first.click()
    assert "small: accuracy in % over 2 runs" in clipboard(page)


def test_on_a_phone_the_data_and_the_key_come_before_the_plot(visit):
    page = visit(width=390)
    tops = [page.locator(part).bounding_box()["y"] for part in (".setup", ".overview .legend", "#plot-forest")]
    assert tops == sorted(tops)


def test_a_confusion_links_to_its_examples(visit):
    page = visit()
    page.locator(".matrix").first.get_by_role("link").first.click()
    expect(count(page)).to_have_text("1–10 of 10 items")
    expect(page.locator("#items")).to_be_in_viewport()
    expect(page.locator("#label")).to_have_value("entailment")
    page.select_option("#answer", "contradiction")
    expect(count(page)).to_have_text("No item to show")


def test_every_confusion_of_many_classes_and_each_likely_label_error_is_listed_with_its_link(visit):
    classes = [f"topic_{letter}" for letter in "abcdefghij"]

    def responses(name, wrong):
        rows = [{"text": f"Note <i>{n}</i> is here.", "label": classes[n % 10]} for n in range(40)]
        return write_csv(name, [row | {"response": classes[(n + wrong(n)) % 10]} for n, row in enumerate(rows)])

    files = responses("a.csv", lambda n: n < 12), responses("b.csv", lambda n: {3: 1, 4: 2}.get(n, 0))
    page = visit(of=selfinstruct.import_responses(*files, out="run"))
    card = page.locator(".cards article").first
    card.get_by_role("button", name="List all 10 confusions").click()
    expect(card.get_by_role("link")).to_have_text(["2"] * 2 + ["1"] * 8)
    card.get_by_role("link").first.click()
    expect(count(page)).to_have_text("1–2 of 2 items")
    page.locator("#label-errors").get_by_role("link", name="with the responses").click()
    expect(count(page)).to_have_text("1–1 of 1 item")
    expect(page.locator("#label-errors tbody td")).to_have_text(["Note <i>3</i> is here.", "topic_d", "topic_e"])
    page.locator("#label-errors tbody a").click()
    expect(page.locator("#all-items")).to_be_visible()
    expect(page.locator("#items tbody th")).to_contain_text("Note <i>3</i>")


def test_text_stays_text_and_answers_are_marked(visit):
    page = visit()
    assert page.title() == "<i>trial & co · selfinstruct"
    assert page.locator("img").count() == 0
    item = page.locator("#items tbody").first
    expect(item.locator("th")).to_contain_text("The {{ x }} <b> scene 0")
    expect(item.locator("tr")).to_have_count(2)
    cell = item.locator("td").nth(1)
    expect(cell).to_contain_text(SCRIPT)
    expect(cell.locator("mark")).to_have_text("entailment")
    expect(cell.locator(".run-on")).to_have_text("Premise: More.")
    for place in ("#plot-forest", "#plot-cost", "#items thead"):
        expect(page.locator(place)).to_contain_text(AWKWARD[3])
    page.select_option("#demoDraw", "1")
    expect(page.locator("#demos tbody")).to_have_count(6)


def test_filters_follow_the_target(visit):
    page = visit()
    for show, items in {"disagreement": 21, "fixed": 19, "broken": 1, "unanswered": 1, "": 30}.items():
        page.select_option("#show", show)
        expect(count(page)).to_have_text(re.compile(f"of {items} items?$"))
    page.select_option("#target", "large")
    page.select_option("#show", "fixed")
    expect(count(page)).to_have_text("No item to show")


@WIDE_AND_NARROW
def test_the_view_survives_back_and_reload_down_to_one_item(visit, width):
    page = visit(width=width)
    page.locator("#cases [data-step='1']").last.click()
    expect(count(page)).to_have_text("26–30 of 30 items")
    expect(page.locator("#items tbody").first).to_be_in_viewport()
    page.select_option("#label", "neutral")
    page.fill("#text", "CLAIM 1")
    expect(count(page)).to_have_text("1–5 of 5 items")
    page.get_by_role("link", name="Item 11").click()
    expect(count(page)).to_have_text("1–1 of 1 item")
    page.reload()
    expect(page.locator("#items tbody th")).to_contain_text("Claim 10 is made.")
    page.goto("about:blank")
    for _ in range(2):
        page.go_back()
    expect(count(page)).to_have_text("1–5 of 5 items")
    expect(page.locator("#text")).to_have_value("CLAIM 1")
    for _ in range(2):
        page.go_back()
    expect(count(page)).to_have_text("26–30 of 30 items")
    expect(page.locator("#label")).to_have_value("")


def test_an_address_from_another_run_shows_everything(visit):
    expect(count(visit("show=constructor&target=gone&page=x&at=__proto__"))).to_have_text("1–25 of 30 items")


def test_headings_and_the_item_column_stay_put_and_on_top(visit):
    page = visit("at=cases")
    on_top = page.locator("#cases .sheet").evaluate(
        """(sheet) => {
            sheet.scrollTo(330, 500);
            const { left, top } = sheet.getBoundingClientRect();
            const cellAt = (x, y) => document.elementFromPoint(left + x, top + y).closest("th, td");
            const kind = ([x, y]) => (cellAt(x, y).closest("thead") ? "head" : cellAt(x, y).tagName);
            const points = [[500, 20], [20, 200], [150, 200], [280, 200], [500, 200]];
            return [sheet.scrollLeft, cellAt(20, 20).textContent, points.map(kind)];
        }"""
    )
    assert on_top == [330, "Item", ["head", "TH", "TH", "TH", "TD"]]


def test_a_long_response_shows_its_answer_and_a_match_and_loses_nothing(visit):
    page = visit("text=needle&condition=why[shots=1]&seed=0")
    expect(count(page)).to_have_text("1–1 of 1 item")
    passage = page.locator("#items td .passage").last
    expect(passage.locator("mark")).to_have_text("entailment")
    assert "Needle" in passage.inner_text()
    assert len(passage.inner_text()) < 1000
    passage.get_by_role("button").first.click()
    assert passage.text_content().startswith(LONG)


def test_search_covers_samples_and_ids_and_a_tie_is_named(visit, small):
    run = selfinstruct.run(small | {"target": "scripted:voter", "conditions": {"vote": {"samples": 4}}})
    page = visit("text=musing 7-3", of=run)
    expect(page.locator("#items summary")).to_have_text("2 of 4 samples, tied with neutral; the first sampled wins")
    expect(page.locator(".sample .passage").last).to_have_text(f"{SCRIPT} Musing 7-3. The answer is neutral.")
    expect(page.locator(".sample").last).to_be_visible()
    page.fill("#text", run.items.id[4])
    expect(page.locator("#items tbody th")).to_contain_text(f"id {run.items.id[4]}")
    page.fill("#text", run.items.id[4][2:-2])
    expect(count(page)).to_have_text("No item to show")


def test_under_last_word_the_scored_word_is_marked_inside_the_run_on(visit, small):
    run = selfinstruct.run(small | {"target": "scripted:rambler", "scoring": "last-word"})
    page = visit(of=run)
    cell = page.locator("#items td").first
    expect(cell.locator(".verdict")).to_contain_text("contradiction")
    expect(cell.locator("mark")).to_have_text("Contradiction")
    expect(cell.locator(".run-on mark")).to_have_count(1)
    assert cell.locator(".passage").text_content() == RAMBLING
    expect(page.locator("#cases .legend")).not_to_contain_text("not scored")
    expect(visit().locator("#cases .legend")).to_contain_text("not scored")


def test_with_several_seeds_responses_are_counted_as_on_the_cards(visit):
    page = visit("condition=none&show=wrong")
    expect(count(page)).to_have_text("1–20 of 20 items")
    expect(page.locator("#responses")).to_have_text("· 40 responses")


def test_a_section_link_takes_the_focus_and_back_returns_to_the_same_place(visit):
    page = visit()
    page.get_by_role("link", name="Every item").press("Enter")
    page.keyboard.press("Tab")
    expect(page.locator("#target")).to_be_focused()
    link = page.get_by_role("link", name="Item 20")
    link.scroll_into_view_if_needed()
    before = link.bounding_box()
    link.click()
    expect(count(page)).to_have_text("1–1 of 1 item")
    page.go_back()
    expect(link).to_be_in_viewport()
    assert link.bounding_box() == before


def test_columns_out_of_sight_are_counted_and_the_baseline_is_labelled(visit):
    page = visit("at=cases")
    assert page.locator("#items thead small").all_inner_texts()[:2] == ["baseline · small", "small"]
    hint = page.locator("#cases .more-columns")
    expect(hint).to_have_text("3 more columns →")
    page.locator("#cases .sheet").evaluate("(sheet) => sheet.scrollTo(9999, 0)")
    expect(hint).to_have_text("")


def test_print_marks_a_fold(visit):
    page = visit("text=needle&condition=why[shots=1]&seed=0")
    page.emulate_media(media="print")
    expect(page.get_by_text("more characters").first).to_be_visible()


def test_an_incomplete_run_says_so_first_and_shows_its_failures(visit, small):
    page = visit("show=failed", of=selfinstruct.run(small | {"target": "scripted:flaky"}))
    for warning in ("The run is incomplete", "without reasoning_effort. This affects 29 responses, in why."):
        expect(page.locator(".warnings")).to_contain_text(warning)
    expect(page.locator("#items td")).to_have_text(["request failed: It broke."] * 2)


def test_a_prompt_and_a_table_can_be_copied(visit, run):
    page = visit()
    page.locator("#items .foot button").first.press("Enter")
    messages = run.prompt(0).messages
    expect(page.locator("#prompt pre")).to_have_text([message["content"] for message in messages])
    expect(page.locator("#close-prompt")).to_be_focused()
    page.click("#copy-messages")
    assert json.loads(clipboard(page)) == messages
    page.click("#copy-text")
    assert clipboard(page).endswith(f"[user]\n{messages[-1]['content']}")
    page.keyboard.press("Escape")
    expect(page.locator("#prompt")).to_be_hidden()
    for name, format in (("LaTeX", "latex"), ("Markdown", "md")):
        page.locator("[data-name=accuracy]").last.get_by_text(f"Copy {name}").click()
        assert "large: accuracy" in clipboard(page)
        assert clipboard(page).partition("\n")[2] in run.render(format)


@WIDE_AND_NARROW
def test_the_forest_that_is_saved_is_the_one_shown(visit, width):
    page = visit(width=width)
    with page.expect_download() as download:
        page.click("[data-save=forest]")
    assert download.value.suggested_filename == "forest.svg"
    assert svg_texts(download.value.path()) == forest(page).locator("text").all_text_contents()
    assert "why (2 shots)" in svg_texts(download.value.path())
    assert "var(" not in download.value.path().read_text()  # which other programs cannot read


def test_the_forest_file_is_the_one_on_the_page(visit, run):
    path, *_ = run.save_plots("svg", "plots")
    assert svg_texts(path) == forest(visit()).locator("text").all_text_contents()


def test_a_long_document_is_stored_once_and_still_stands_in_its_prompt(visit, small):
    document = random.Random(0).randbytes(100_000).hex()
    write_csv("test.csv", [ITEMS[0] | {"premise": document}])
    run = selfinstruct.run(small)
    assert (run.path / "report.html").stat().st_size < 1.3 * len(document)
    page = visit(of=run)
    page.locator("#items .foot button").last.click()
    page.click("#copy-messages")
    assert json.loads(clipboard(page)) == run.prompt(1).messages


def test_on_a_phone_a_name_its_difference_and_its_verdict_are_seen_together(visit):
    page = visit(width=390)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    texts = forest(page).locator("text")
    lines = texts.all_text_contents()
    start = lines.index("why (1 shot)")
    texts.nth(start).evaluate("(name) => name.scrollIntoView({ block: 'center' })")
    for words in ("why (1 shot)", "+60.0", "better"):
        text = texts.nth(lines.index(words, start))
        expect(text).to_be_in_viewport(ratio=0.99)
        assert text.bounding_box()["height"] >= 11


def test_all_text_meets_wcag_aa_in_both_themes_and_dark_prints_light(visit):
    page = visit()
    for background in ("rgb(255, 255, 255)", "rgb(20, 23, 29)"):
        expect(page.locator("body")).to_have_css("background-color", background)
        contrasts = page.evaluate(CONTRASTS)
        assert len(contrasts) > 10
        assert {pair: ratio for pair, ratio in contrasts.items() if ratio < 4.5} == {}
        page.click("#theme")
    page.click("#theme")
    page.emulate_media(media="print", color_scheme="dark")
    expect(page.locator("body")).to_have_css("color", "rgb(28, 35, 48)")
    expect(page.locator("nav")).to_be_hidden()


def test_an_imported_run_shows_its_repeats_and_no_prompt_that_it_lacks(visit):
    rows = [{"text": f"Review {row % 4} is here.", "label": "ab"[row % 2], "response": "a"} for row in range(8)]
    page = visit(of=selfinstruct.import_responses(write_csv("a.csv", rows), write_csv("b.csv", rows), out="run"))
    expect(page.locator("#items td")).to_have_count(16)
    expect(page.locator("#items")).to_contain_text("repeat 1")
    expect(page.locator("#items").get_by_role("button", name="prompt")).to_have_count(0)
    assert not re.search("seed|draw|demonstration", page.inner_text("body"), re.IGNORECASE)
