import shutil

import pytest
from playwright.sync_api import sync_playwright

import sparring
from sparring.cli.main import main
from sparring.health.findings import Finding
from tests.reference_data import reference
from tests.tools.logged_runs import log_run

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
OFFLINE = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="no Chromium is on PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", *OFFLINE])


@pytest.fixture
def show(browser, tmp_path):
    """Opens the report of some runs. It must ask for nothing else, and the console must stay silent."""
    file, page, requests, complaints = tmp_path / "report.html", browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message))

    def show(*runs):
        assert main(["report", *map(str, runs), f"--output={file}"]) == 0
        page.goto(file.as_uri())
        return page

    yield show
    page.close()
    assert set(requests) <= {file.as_uri()} and not complaints


def chart(page, label):
    return page.locator("figure", has=page.get_by_role("img", name=label, exact=True))


def test_a_real_ml_agents_run_stands_beside_one_of_ours(show, tmp_path):
    theirs = reference("unity/runs/3DBall-0.23.0")
    settings = {"behaviors": {"3DBall": {"max_steps": 3000, "summary_freq": 1000, "time_horizon": 1000}}}
    ours = sparring.train("builtin:3DBall", settings, run_id="ours", results_dir=tmp_path, verbose=False)

    page = show(ours.folder, theirs)

    first, second = page.locator(".outcomes tbody tr").all_inner_texts()
    assert "Sparring · builtin:3DBall" in first and "ML-Agents 0.23.0 · Unity Editor" in second
    assert chart(page, "Reward by steps").locator("g title").all_text_contents() == ["ours", "3DBall-0.23.0"]
    assert page.locator("#time .bar").count() == 2 and "game 76%" in page.locator("#time").inner_text()
    assert page.locator("#settings tr", has_text="max_steps").locator("td").all_inner_texts() == [
        "3000",
        "500000",
    ]
    assert page.get_by_text("did not all play the same game").is_visible()


@pytest.mark.parametrize("text", ["<script>", "</title></svg></style>\"'><img src=x>{{ 7 * 7 }}&amp;"])
def test_every_name_stays_text(show, tmp_path, text):
    others = {text: [1, 2], f"Environment/Lesson Number/{text}": [0, 1]}
    parameters = {text: {"curriculum": [{"name": text}, {"name": "last"}]}}
    runs = [
        log_run(tmp_path / name, [1, 2], behavior=text, others=others, parameters=parameters, **{text: value})
        for name, value in [("a&lt;'b", text), ("c", 1)]
    ]
    (runs[0] / "findings.jsonl").write_bytes(
        Finding(text, "fault", text, text, text, behavior=text).json_line()
    )

    page = show(*runs)

    page.locator("summary").first.click()
    assert page.locator("script, img").count() == 0
    assert page.locator("h2").first.inner_text() == text and page.title() == f"Training report: {text}"
    assert page.locator(".name").first.inner_text() == "a&lt;'b"
    assert page.locator(".finding").inner_text().count(text) == 4
    assert chart(page, f"{text} by steps").is_visible()
    assert f"0: {text} · 1: last" in chart(page, f"Lesson of {text} by steps").inner_text()
    assert page.locator("#settings tbody tr").inner_text().count(text) == 3


def test_seeds_share_a_line_whose_ends_lie_at_the_axis_labels(show, tmp_path):
    for seed, last in enumerate([6, 10]):
        log_run(
            tmp_path / "runs" / f"seed{seed}", [0, 4, last], seed=seed, others={"Self-play/ELO": [9, 8, 7]}
        )

    page = show(tmp_path / "runs")

    reward = chart(page, "Reward by steps")
    heights = {each.inner_text(): each.bounding_box()["y"] for each in reward.locator("b").all()}
    # Unlike Playwright's box, the page's own leaves the stroke out.
    line, band = (
        reward.locator(shape).evaluate("e => e.getBoundingClientRect()") for shape in ("polyline", "polygon")
    )
    assert (line["bottom"], line["top"], band["top"]) == pytest.approx(
        (heights["0"], heights["8"], heights["10"]), abs=2
    )
    assert "2 seeds" in (row := page.locator(".outcomes tbody tr").inner_text()) and "6 to 10" in row
    assert chart(page, "Elo rating by steps").is_visible()


def test_it_fits_a_phone_and_follows_the_colour_scheme(show, tmp_path):
    name = "long" * 20
    page = show(
        *(log_run(tmp_path / f"{name}{n}", [1, 2], behavior=name, init_path=name * n) for n in (1, 2))
    )
    page.set_viewport_size({"width": 340, "height": 700})

    def brightness(scheme, part):
        page.emulate_media(color_scheme=scheme)
        return int(page.evaluate(f"getComputedStyle(document.body).{part}")[4:].split(",")[0])

    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    assert brightness("light", "color") < 80 and brightness("light", "backgroundColor") > 200
    assert brightness("dark", "color") > 200 and brightness("dark", "backgroundColor") < 80
