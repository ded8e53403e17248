"""The page of `explore`, driven in headless Chromium from a local file."""

import re
import shutil

import numpy as np
import pytest
from cases import AWKWARD_LABELS, CLUSTERS, homework
from numpy.testing import assert_allclose
from test_explore import LEVEL, RUNS, survey

import gaussgm as gm
from gaussgm import templates

playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
expect = playwright.expect
CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield (browser := driver.chromium.launch(executable_path=CHROMIUM, args=QUIET))
        browser.close()


@pytest.fixture
def page(browser, tmp_path):
    """Any console message, script error, dialog or request for another file fails the test."""
    page, faults = browser.new_page(viewport={"width": 1280, "height": 800}, reduced_motion="reduce"), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda fault: faults.append(fault))
    page.on("request", lambda request: request.url == (tmp_path / "page.html").as_uri() or faults.append(request))
    yield page
    page.close()
    assert faults == []


@pytest.fixture
def explore(page, tmp_path):
    def explore(model, **options):
        gm.explore(model, tmp_path / "page.html", **options)
        page.goto((tmp_path / "page.html").as_uri())

    return explore


def shown(page, selector):
    return np.array([np.nan if text == "none" else float(text) for text in page.locator(selector).all_text_contents()])


def tree_labels(page):
    """Layer by layer."""
    read = "(texts) => texts.map((text) => [text.parentNode.style.transform, text.textContent])"
    nodes = page.locator("#tree .node > text").evaluate_all(read)
    return [text for _, text in sorted(nodes, key=lambda node: [*map(float, re.findall(r"([\d.]+)px", node[0]))][::-1])]


def open_message(page, name):
    page.get_by_role("button", name=f"Open the message {name}", exact=True).click()


DIVERGES = gm.GaussianGraph.from_information([1, 2, 3, 4], 0.66 * np.eye(4) + 0.34)
SHOWN = RUNS | {
    "diverges": (DIVERGES, {}),
    "improper": (templates.diabetes(), {}),
    "residual": (homework(0.3), {"schedule": "residual"}),
    "gaps": (templates.kalman_factors(LEVEL, [10, np.nan, np.nan, 9]), {"init": "priors"}),
}
# Clicks each message that a node receives, and reads what the arithmetic comes to.
OPEN_ALL = """(tokens) => tokens.filter((token) => token.style.display !== "none").map((token) => {
    token.dispatchEvent(new MouseEvent("click"));
    const results = [...document.querySelectorAll("#arithmetic .result")].slice(0, 2);
    const cells = results.map((result) => [...result.querySelectorAll(".number")].map((cell) => +cell.textContent));
    return [token.querySelector("title").textContent, ...cells, token.querySelector("text")?.textContent];
})"""


@pytest.mark.parametrize("name", SHOWN)
def test_each_step_shows_the_numbers_of_trace(name, page, explore):
    model, options = SHOWN[name]
    explore(model, iterations=3, **options)
    trace, truth = gm.trace(model, 3, **options), gm.exact(model)
    assert_allclose(shown(page, "#beliefs td.exact").reshape(-1, 2).T, [truth.mean, truth.var], rtol=6e-4, atol=6e-4)
    for n in range(4):
        beliefs = trace.beliefs.loc[n].replace(np.inf, np.nan)
        assert_allclose(shown(page, "#beliefs .mean"), beliefs["mean"], atol=6e-4)
        assert_allclose(shown(page, "#beliefs .variance"), beliefs["var"], rtol=6e-4)
        opened = {name: rest for name, *rest in page.locator("#graph .message").evaluate_all(OPEN_ALL)}
        opened = {re.sub(r" \{.*?\}|[^\w→]", "", name): rest for name, rest in opened.items()}
        for (sender, receiver), message in trace[n].messages.items():
            J, h, written = opened[re.sub(r"[^\w→]", "", f"{sender}→{receiver}")]
            assert_allclose(J + h, [*message.J.ravel(), *message.h], rtol=6e-4)
            assert written is None or list(map(float, re.split("J|h", written)[1:])) == J + h
        page.click("#step", force=True)
    expect(page.locator("#iteration")).to_have_text("Iteration 3 of 3")


@pytest.mark.parametrize("clusters", [None, CLUSTERS])
def test_the_tree_grows_from_the_chosen_root(clusters, page, explore):
    model = templates.diabetes() if clusters else homework(0.3)
    explore(model, clusters=clusters, root=1)
    for root, layers in [(1, 1), (1, 2), (2, 3), (0, 4)]:
        if root != 1:
            page.locator("#graph .node").nth(root).click()
        tree = gm.computation_tree(model, root, layers=layers, clusters=clusters)
        assert [int(text.split()[0]) for text in tree_labels(page)] == tree.references
        expect(page.locator("#tree-size")).to_contain_text(f": {tree.size} node")
        belief = tree.root_marginal()
        assert_allclose(shown(page, "#arithmetic .total .number"), [*belief.J.ravel(), *belief.h], rtol=6e-4)
        page.click("#step")
    page.locator('#tree .node[data-vertex="1"]').last.click()
    assert tree_labels(page)[0][0] == page.locator("#graph .root text").text_content()[0] == "1"


def test_a_message_opens_back_to_the_start(page, explore):
    explore(templates.cycle(4, 0.4, h=[1, 2, 3, 4]))
    page.fill("#slider", "3")
    open_message(page, "1 → 0")
    assert page.locator("#tree .inside").count() == 3
    for name, iteration in [("2 → 1", 2), ("3 → 2", 1)]:
        page.locator("#arithmetic").get_by_role("button", name=name).click()
        expect(page.locator("#arithmetic-title")).to_have_text(f"Message {name} in iteration {iteration}")
        assert page.locator("#tree .inside").count() == iteration
    assert page.locator("#arithmetic .equation").all_text_contents() == [
        "J = \u2212(-0.4) · 1\u22121 · (-0.4) = -0.16",
        "h = \u2212(-0.4) · 1\u22121 · 4 = 1.6",
    ]
    page.click("#to-belief")
    page.locator("#tree .reach").last.dispatch_event("click")
    expect(page.locator("#arithmetic-title")).to_have_text("Message 1 → 2 in iteration 1")


def test_the_forward_messages_are_the_kalman_filter(page, explore):
    explore(templates.kalman_factors(LEVEL, [10, 10, 10]), init="priors")
    page.keyboard.press("End")
    for name, moments in [("transition 0 → 1", "mean 5, variance 1.5"), ("1 → transition 1", "mean 8, variance 0.6")]:
        open_message(page, name)
        expect(page.locator("#arithmetic")).to_contain_text(moments)


def test_play_runs_to_the_end_and_pauses(page, explore):
    page.clock.install()
    page.emulate_media(reduced_motion="no-preference")
    explore(homework(0.3), iterations=4)
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 60"))
    flying = "() => (document.getElementById('play').click(), document.getElementById('graph').getAnimations({subtree: true}).length)"  # noqa: E501
    assert page.evaluate(flying) == len(gm.gabp(homework(0.3)).messages)
    page.clock.run_for(1200)
    page.get_by_role("button", name="Pause").click()
    page.clock.run_for(9000)
    expect(page.locator("#iteration")).to_have_text("Iteration 2 of 4")
    page.get_by_role("button", name="Play").click()
    page.clock.run_for(9000)
    expect(page.locator("#iteration")).to_have_text("Iteration 4 of 4")
    expect(page.locator("#play")).to_have_text("Play")


def test_the_keyboard_alone_will_do(page, explore):
    def tab_to(name):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent") == name:
                return page.keyboard.press("Enter")
        raise AssertionError(name)

    explore(homework(0.3), iterations=6)
    for key, n in [("ArrowLeft", 0), ("End", 6), ("ArrowRight", 6), ("Home", 0), ("ArrowRight", 1), (" ", 2)]:
        page.keyboard.press(key)
        expect(page.locator("#iteration")).to_have_text(f"Iteration {n} of 6")
    page.keyboard.press(" ")
    page.fill("#slider", "2")
    tab_to("Make 2 the root")
    assert tree_labels(page)[0] == "2"
    tab_to("Open the message 1 → 2")
    tab_to("0 → 1")
    expect(page.locator("#arithmetic-title")).to_have_text("Message 0 → 1 in iteration 1")
    page.keyboard.press("Escape")
    expect(page.locator("#arithmetic-title")).to_have_text("Belief of 2 in iteration 2")


def test_themes_and_enlarging(page, explore):
    def is_dark():
        return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0]) < 128

    page.emulate_media(color_scheme="dark")
    explore(survey())
    assert is_dark()
    page.get_by_role("button", name="Light").click()
    assert not is_dark()
    page.get_by_role("button", name="Enlarge the tree").click()
    assert page.locator("#tree").bounding_box()["width"] > 1200
    page.keyboard.press("Escape")
    expect(page.locator("#graph")).to_be_visible()


HOSTILE = ["</script><script>alert(1)</script>", "<img src=x onerror=alert(1)>", '"></iframe>', "$data", "<!--", "&lt;"]


def test_two_pages_in_a_notebook_keep_apart_and_labels_stay_text(page, tmp_path):
    labels = [*HOSTILE, *(label for label in AWKWARD_LABELS if isinstance(label, str) and label != "1")]
    ring = gm.GaussianGraph.from_information(1, templates.cycle(len(labels), 0.3).J, labels=labels)
    factors = gm.FactorGraph()
    factors.add_variable(HOSTILE[0])
    factors.add_prior(HOSTILE[0], 1, cov=1, name=HOSTILE[1])
    cells = [gm.explore(ring, around=labels[0], hops=20)._repr_html_(), gm.explore(factors)._repr_html_()]
    (tmp_path / "page.html").write_text(f'<!DOCTYPE html><meta charset="utf-8">{"".join(cells)}', "utf-8")
    page.goto((tmp_path / "page.html").as_uri())
    first, second = (page.frame_locator(f"iframe >> nth={k}") for k in range(2))
    first.locator("#step").click()
    page.keyboard.press("ArrowRight")
    expect(first.locator("#iteration")).to_have_text("Iteration 2 of 10")
    expect(second.locator("#iteration")).to_have_text("Iteration 0 of 10")
    assert first.locator("#graph .node > text").all_text_contents() == labels
    assert first.locator("#beliefs button").all_text_contents() == labels
    expect(first.locator("#summary")).to_contain_text(labels[0])
    expect(second.locator("#arithmetic button")).to_have_text(f"{HOSTILE[1]} → {HOSTILE[0]}")
    assert (first.locator("img, script").count(), second.locator("img, script").count()) == (2, 2)
