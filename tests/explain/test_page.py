"""The step-through page, in a real browser."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest

import autodiff as ad
from autodiff.explain.evaluation_trace import Edge, EvaluationTrace, Listing, Place, Row, Sweep, Term
from autodiff.explain.page import render_page
from tests.explain.programs import LAYER, WEIGHTS, layer, network, pendulum

SCREENS = [(1280, 720), (1920, 1080), (390, 844)]
AWKWARD = ["</script><img src=x>", "<!--<script>", "$trace ${script} $$ {{title}}", "\"'&amp;]]>", "a\ud800b"]


def f(x, y):
    a = np.sin(x) * y
    return a + x**2


def long_loop(x, rate):
    for _ in range(200):
        if x > 0:
            x = x + rate * np.sin(x)
    return x


def by_hand(text):
    """The trace of ``v = 3x`` at 2, with `text` wherever a user's string can stand."""
    rows = (
        Row("input", text, "", "2", notes=(text,)),
        Row("operation", "v", text, "6", (Edge(0, text, "3"),), Place(0, 1, text), (text,), True),
    )
    terms = ((), (Term("3", "3"),))
    sweeps = (
        Sweep("reverse", text, {1: "1"}, ("3", "1"), terms, ((text, "3"),), {1: (text,)}),
        Sweep("forward", text, failure=text),
    )
    return EvaluationTrace(text, text, 1, "reverse", rows, sweeps, (Listing(text, 1, (text,)),), (text,))


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a trace, an explanation or some HTML. No page may log an error or ask for anything but itself."""
    page, path, faults = browser.new_page(), tmp_path / "page.html", []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))

    def visit(trace, screen=SCREENS[0]):
        if isinstance(trace, EvaluationTrace):
            path.write_text(render_page(trace), encoding="utf-8")
        elif isinstance(trace, str):
            path.write_text(trace, encoding="utf-8")
        else:
            trace.to_html(path)
        page.set_viewport_size({"width": screen[0], "height": screen[1]})
        page.goto(path.as_uri())
        return page

    yield visit
    page.close()
    assert faults == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def caption(page):
    return page.text_content("#caption")


def captions(page):
    """The caption of every step, from the first to the last."""
    return page.evaluate("""() => {
        const get = (id) => document.getElementById(id);
        get("first").click();
        return Array.from({ length: Number(get("slider").max) + 1 }, () => {
            const text = get("caption").textContent;
            get("next").click();
            return text;
        });
    }""")


def column(page):
    return page.locator("td.derivative").all_text_contents()


def test_the_page_is_one_file_that_may_load_nothing(tmp_path):
    ad.explain(f, 1.0, 2.0).to_html(tmp_path / "f.html")
    assert [path.name for path in tmp_path.iterdir()] == ["f.html"]
    text = (tmp_path / "f.html").read_text(encoding="utf-8")
    assert "default-src 'none'" in text
    assert not re.search(r"\b(src|href)=|@import|url\((?!#)", text)


def test_values_come_first_and_then_adjoints(visit):
    page = visit(ad.explain(f, 1.0, 2.0).trace())
    assert page.locator("td.value > :visible").all_text_contents() == ["1", "2"]
    press(page, "Next")
    assert f"sin(x) = {math.sin(1):.6g}" in caption(page)
    assert f"cos(x) = {math.cos(1):.6g}" in caption(page)
    assert "np.sin(x) * y" in page.text_content(".line.current")
    assert (
        page.get_attribute(".node.current", "data-row") == page.get_attribute("tr.current", "data-row") == "2"
    )
    assert page.locator(".edge.current").count() == 1
    assert not any(column(page))

    press(page, "Last")
    expected = [2 * math.cos(1) + 2, math.sin(1), 2, 1, 1, 1]
    assert column(page) == [f"{adjoint:.6g}" for adjoint in expected]
    assert page.text_content('.node[data-row="0"] .derivative').endswith(f"{expected[0]:.6g}")
    assert f"∂f/∂x = {expected[0]:.6g}" in caption(page)
    press(page, "First")
    assert not any(column(page))


def test_each_product_is_shown_and_so_is_the_sum_where_paths_join(visit):
    steps = captions(visit(ad.explain(f, 1.0, 2.0).trace()))
    assert sum("Chain rule" in text for text in steps) == 6
    (join,) = [text for text in steps if "paths join" in text]
    assert f"× cos(x) = 2 × {math.cos(1):.6g} = {2 * math.cos(1):.6g}" in join
    assert f"adjoint of x = 2 + {2 * math.cos(1):.6g} = {2 + 2 * math.cos(1):.6g}" in join


def test_an_adjoint_that_awaits_another_path_is_marked_unfinished(visit):
    page = visit(ad.explain(lambda x: x * x, -3.0).trace())
    page.keyboard.press("End")
    page.keyboard.press("ArrowLeft")
    assert "-3 + (-3) = -6" in caption(page)
    assert column(page)[0] == "-6"
    page.keyboard.press("ArrowLeft")
    assert column(page)[0] == "-3\N{NO-BREAK SPACE}+…"


def test_forward_mode_has_a_pass_for_each_input(visit):
    page = visit(ad.explain(f, 1.0, 2.0, mode="forward").trace())
    assert column(page)[:3] == ["1", "0", ""]
    join = f"= {2 * math.cos(1):.6g} + 2 = {2 + 2 * math.cos(1):.6g}"
    assert sum(join in text for text in captions(page)) == 1
    page.get_by_label("Input to start from").select_option("∂·/∂y")
    press(page, "Last")
    assert column(page) == ["0", "1", "0", f"{math.sin(1):.6g}", "0", f"{math.sin(1):.6g}"]
    press(page, "Reverse mode")
    assert page.text_content("#derivative-heading") == "Adjoint"
    assert page.is_hidden("#sweeps")


def test_keys_buttons_slider_and_clicks_move_one_position(visit):
    page = visit(ad.explain(f, 1.0, 2.0).trace())
    last = int(page.get_attribute("#slider", "max"))
    page.focus("#slider")
    keys = ["ArrowLeft", "ArrowRight", "PageDown", "End", "ArrowRight", "PageUp", "Home"]
    for key, at in zip(keys, [0, 1, 2, last, last, last - 1, 0]):
        page.keyboard.press(key)
        assert page.text_content("#counter") == f"Step {at + 1} of {last + 1}"
    page.fill("#slider", "3")
    press(page, "Back")
    assert page.input_value("#slider") == "2"
    page.click('.node[data-row="5"]')
    assert page.get_attribute("tr.current", "data-row") == "5"


@pytest.mark.parametrize("screen", SCREENS)
def test_the_current_step_stays_in_view_on_every_screen(visit, screen):
    page = visit(ad.explain(long_loop, 1.0, 0.01).trace(), screen)
    out_of_view = page.evaluate("""() => {
        const faults = [], root = document.documentElement;
        for (let at = 0; at <= document.getElementById("slider").max; at++) {
            if (root.scrollWidth > innerWidth || root.scrollHeight > innerHeight) faults.push([at, "page"]);
            for (const element of document.querySelectorAll(".line.current, .node.current, tr.current")) {
                const pane = element.closest(".scroller");
                const [box, view] = [element.getBoundingClientRect(), pane.getBoundingClientRect()];
                if (box.top < view.top - 2 || box.bottom > view.bottom + 2) faults.push([at, pane.id]);
            }
            document.getElementById("next").click();
        }
        return faults;
    }""")
    assert out_of_view == []
    assert page.locator('.node[data-row="0"] text').first.bounding_box()["height"] >= 11


def test_folds_branches_and_conventions_are_told(visit):
    trace = ad.explain(lambda x: long_loop(1 + np.abs(x), 0.01), 0.0).trace()
    told = " ".join(captions(visit(trace)))
    expected = [row.formula for row in trace.rows if row.kind in ("fold", "branch")]
    expected += [note for row in trace.rows for note in row.notes]
    assert {"fold", "branch"} <= {row.kind for row in trace.rows}
    assert any(row.notes for row in trace.rows)
    assert all(text in told for text in expected)


def test_a_linear_map_is_applied_and_not_multiplied(visit):
    matrix = np.array([[1.0, 2.0], [3.0, 4.0]])
    steps = captions(visit(ad.explain(lambda x: np.sum(matrix @ x), np.ones(2)).trace()))
    assert "transposed, applied to" in steps[-2]
    assert "= [4, 6]" in steps[-2]


def test_a_failed_pass_says_why_and_a_missing_source_is_named(visit):
    trace = replace(by_hand("no such rule"), listings=(Listing("<stdin>", 1, ()),))
    page = visit(trace)
    assert "not available" in page.text_content("#source")
    press(page, "Forward mode")
    assert "There is no forward pass. no such rule" in caption(page)


@pytest.mark.parametrize("text", AWKWARD, ids=ascii)
def test_user_strings_stay_text(visit, text):
    page = visit(by_hand(text))
    assert page.locator("img").count() == 0
    assert page.locator("script").count() == 2
    shown = text.partition("\ud800")[0]
    assert all(shown in step for step in captions(page)[:2])
    for selector in ["h1", "#source code", "#rows", "#caption"]:
        assert shown in page.text_content(selector)


def test_the_theme_follows_the_system_and_can_be_switched(visit):
    page = visit(by_hand("x"))

    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return max(map(int, re.findall(r"\d+", colour))) < 64

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    page.reload()
    assert is_dark()
    press(page, "Dark theme")
    assert not is_dark()


def lines(page, pane):
    return page.locator(f"#{pane} .line:visible code").all_text_contents()


@pytest.mark.parametrize("screen", [(1024, 768), (1280, 720), (1366, 768), (1920, 1080)])
def test_a_network_fits_the_screen_with_nothing_clipped(visit, screen):
    page = visit(ad.explain(network, *WEIGHTS), screen)
    clipped = page.evaluate("""() => {
        const faults = [];
        for (const mode of ["reverse", "forward"]) {
            document.getElementById(mode).click();
            document.getElementById("first").click();
            for (let at = 0; at <= document.getElementById("slider").max; at++) {
                for (const pane of document.querySelectorAll("html, .scroller, h1 span")) {
                    const over = [pane.scrollWidth - pane.clientWidth, pane.scrollHeight - pane.clientHeight];
                    if (Math.max(...over) > 1) faults.push([mode, at, pane.id || pane.tagName]);
                }
                document.getElementById("next").click();
            }
        }
        return faults;
    }""")
    assert clipped == []
    assert page.locator(".node text").first.bounding_box()["height"] >= 11


def test_a_helper_and_a_turn_open_on_the_page(visit):
    page = visit(ad.explain(network, *WEIGHTS))
    assert "adjoint of W1 = x.T @ adjoint of z" in lines(page, "derivatives")
    assert not any(line.startswith("e = ") for line in lines(page, "values"))
    page.get_by_role("button", name="Open").first.click()
    assert any(line.startswith("e = exp(") for line in lines(page, "values"))
    assert any(line.startswith("adjoint of e = ") for line in lines(page, "derivatives"))

    page = visit(ad.explain(pendulum, 1.0, 2.0))
    page.get_by_role("button", name="Open").first.click()
    page.locator("#values .line", has_text="turn 20 of 50").get_by_role("button").click()
    page.locator("#values .line", has_text="q_20 = q_19").click()
    assert f"{pendulum(1.0, 2.0, 20):.6g}" in caption(page)


def answer(page, text):
    page.fill("#answer", text)
    page.press("#answer", "Enter")
    return caption(page)


def test_a_student_types_an_answer_and_has_it_checked(visit):
    page = visit(ad.explain(layer, *LAYER).worksheet())
    assert all(line.endswith("= ?") for line in lines(page, "derivatives"))
    page.locator("#derivatives .line", has_text="adjoint of W").click()
    assert "Type numbers" in answer(page, "<b>")
    assert "takes 4 numbers" in answer(page, "1 2")
    assert "check the sign" in answer(page, "4 -48 6 -68")
    assert "2 of 4 entries are off" in answer(page, "[[-4, -6], [48, 68]]")
    assert "Right." in answer(page, "[[−4, 96/2], [-6.0, 68]]")
    assert "adjoint of W = x.T @ adjoint of h" in lines(page, "derivatives")


def test_the_page_of_a_formula_has_a_quiz_too(visit):
    page = visit(ad.explain(f, 1.0, 2.0).trace())
    press(page, "Quiz")
    page.keyboard.press("End")
    page.keyboard.press("ArrowLeft")
    assert column(page)[0] == "?" and "3.08" not in caption(page)
    assert "Not yet" in answer(page, "2")
    assert "Right." in answer(page, "3.08") and column(page)[0] == f"{2 + 2 * math.cos(1):.6g}"


@pytest.mark.parametrize("text", AWKWARD[:4], ids=ascii)
def test_user_strings_stay_text_in_equations(visit, text):
    page = visit(ad.explain(lambda p: np.sum(p[text] ** 2), {text: np.ones(2)}))
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert f"p[{text!r}]" in page.text_content("#values") and f"p[{text!r}]" in page.text_content(
        "#derivatives"
    )


def test_explanations_in_one_notebook_step_apart(visit):
    cells = [ad.explain(network, *WEIGHTS), ad.explain(network, *WEIGHTS), ad.explain(f, 1.0, 2.0)]
    page = visit("<!DOCTYPE html><meta charset=utf-8><body>", (1000, 2300))
    for cell in cells:  # as a notebook does, once its own page has loaded
        page.evaluate("html => document.body.insertAdjacentHTML('beforeend', html)", cell._repr_html_())
    frames = [page.frame_locator("iframe").nth(k) for k in range(3)]
    for frame, presses in zip(frames, [3, 0, 1]):
        frame.locator("#counter", has_text="Step 1 of").wait_for()
        for _ in range(presses):
            frame.locator("#next").click()
    page.keyboard.press("ArrowRight")
    assert [frame.locator("#counter").text_content().split()[1] for frame in frames] == ["4", "1", "3"]
