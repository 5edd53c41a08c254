"""Every kind of page, from real runs: what it says, and how it loads in a browser."""

import html
import re
import shutil
import sys
from datetime import date
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, strategies as st
from playwright.sync_api import expect, sync_playwright
from scipy.special import expit, logit

from calcore.charts.marks import round_axis
from tasks.reports import site_page_name
from tasks.reports.current import write_current_pages
from tasks.reports.digest import CACHE
from tasks.workspace.layout import Workspace
from tests.pipeline.helpers import (
    FEED,
    FITTED,
    MODEL,
    SCORED,
    STUDY,
    calwatch,
    decide,
    patients,
    run,
    saved,
    table,
    words,
)

pytestmark = pytest.mark.xdist_group("pages")

MARKUP = "<img src=x onerror=alert(1)>"
LEVEL = "</text><script>alert(2)</script>"
PLAN = (STUDY + SCORED).replace("Female:", f'"{LEVEL}":')
AXE = Path(sys.prefix, "node_modules/axe-core/axe.min.js")
QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


def reported(root, *args, **options):
    manifest = run(root, *args, **options)
    return root / "runs" / manifest.run_id / "report.html", manifest


def overview(root):
    workspace = Workspace(root)
    with workspace.locked():
        (root / "index.html").unlink()
        write_current_pages(workspace, date(2030, 1, 1))
    return (root / "index.html").read_text()


def many_sites():
    return [patients(1500, at, site=f"Site {at}", shift=1.0 * (at == 7)) for at in range(9)]


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    root, junk = folder / "network", folder / "junk.csv"
    junk.write_text("a,b\n1,2\n")
    sites = [
        patients(3000, site="North"),
        patients(4000, 1, site=MARKUP, shift=0.8),
        patients(1000, 2, site="Eventless").assign(major_event_30d=0),
        patients(2, 3, site="Tiny"),
    ]
    later = patients(500, 4, site="North", start=date(2025, 1, 1))
    drifting = patients(6000, 5, shift=[0] * 2000 + [1] * 4000)
    made = {
        "network": reported(root, PLAN, pd.concat(sites)),
        "refused": reported(root, PLAN, later.assign(age=500)),
        "unreadable": reported(root, PLAN, junk),
        "idle": reported(root, PLAN),
        "fitted": reported(folder / "fitted", STUDY + MODEL + "split: {resamples: 5}", patients(6000)),
        "no holdout": reported(
            folder / "whole", STUDY + MODEL + "split: {holdout: 0, resamples: 30}", patients(900)
        ),
        "failed": reported(folder / "failed", STUDY + FITTED, patients(40)),
        "backtest": reported(folder / "replay", FEED + SCORED, drifting, kind="backtest"),
    }
    risks = drifting.rename(columns={"usual_risk": "risk", "major_event_30d": "outcome"})
    source, out = saved(risks, folder / "risks.csv"), folder / "evaluation"
    calwatch("evaluate", source, "--no-plots", "--adjust-prevalence", "--compare", "risk", "--out", out)
    paths = {name: path for name, (path, _) in made.items()}
    decided = shutil.copytree(root, folder / "decided")
    paths |= {
        "overview": root / "index.html",
        "evaluation": out / "report.html",
        "site": root / site_page_name(MARKUP),
        "release": decided / "runs" / decide(decided, "release", MARKUP, reason=LEVEL).run_id / "report.html",
        "many": reported(folder / "many", PLAN, pd.concat(many_sites()))[0],
    }
    return paths, made["network"][1]


SAID = {
    "network": [
        "The risks are off at",
        "The true odds are between",
        "awaits a person's release",
        "Check first that outcomes are being",
    ],
    "refused": ["The extract was refused, and nothing was changed", "Why it was refused"],
    "unreadable": ["could not be read", "junk.csv was refused"],
    "idle": ["Nothing new to judge. The risks are off at"],
    "fitted": ["Only new data can test the level", "curve is imprecise", "Odds ratio"],
    "no holdout": ["yet to meet new patients", "Corrected for optimism", "rows short"],
    "failed": ["No model could be made"],
    "backtest": ["Updating would have helped", "would have updated the model at Central", "Log loss"],
    "evaluation": [
        "The model understates the risk",
        "give --threshold",
        "The second model",
        "Adjusting for the base",
    ],
    "site": ["Patients are scored by version 1", "on the same 4,000 patients", "Version 2 beside version 1"],
    "release": ["lead released version 2 at", "Its checks then", "on the same 4,000 patients", LEVEL],
    "overview": ["Proposal awaits release", "Extract refused", "Some data could not be taken in"],
}


def test_each_page_says_what_happened(pages):
    for name, phrases in SAID.items():
        text = words(pages[0][name])
        assert [phrase for phrase in phrases if phrase not in text] == [], name
        assert not re.search(r"\b(nan|inf|accuracy)\b|\bNone\b(?![: ])", text), name
        assert not re.search(
            r"(?i)admi[st]|sent home|clinician|agreed to|log evidence|(?<!\d\.)\b1 (events|patients)", text
        ), name
        assert not re.search(r"v\d+-[0-9a-f]{10}|[0-9a-f]{64}", text.partition("Fingerprints")[0]), name
    assert pages[0]["fitted"].stat().st_size < 1e6


def test_the_brief_gives_patients_per_1000_and_the_real_threshold(pages):
    paths, manifest = pages
    root, text = paths["overview"].parent, words(paths["network"])
    model = manifest.first_model
    stored = table(root, manifest, "metrics", site=MARKUP, model=model, subgroup="all")
    value = stored.set_index("metric")["estimate"]
    real = expit(value["joint_intercept"] + value["slope"] * logit(1 / 41))
    told = re.search(
        rf"treated from about {real:.1%} \((\S+)% to (\S+)%\), or {1 / real - 1:.0f} for each", text
    )
    assert float(told[1]) < 100 * real < float(told[2])
    admitted, caught, missed = (value[name] / 4 for name in ("admitted", "caught", "missed"))
    shown = re.search(r"Version 1 (\S+) (\S+) (\S+) Version 2", text).groups()
    assert list(map(float, shown)) == pytest.approx([admitted, caught, missed], abs=0.5)


def test_a_tiny_site_is_suppressed_and_the_totals_are_rounded(pages):
    text = words(pages[0]["network"])
    assert "There are under 10 patients" in text
    assert "Tiny under 10" in text
    assert "about 8,000" in text
    assert "8,002" not in text + words(pages[0]["overview"])


def test_the_overview_puts_the_worst_first_and_follows_a_release(pages, tmp_path):
    root = shutil.copytree(pages[0]["overview"].parent, tmp_path / "copy")
    before = words(overview(root))
    assert before.index(f"{MARKUP} Breach Proposal awaits release") < before.index("Tiny Too few")
    decide(root, "release", MARKUP)
    after = overview(root)
    assert f"{MARKUP} Too few events Version 2" in words(after)
    linked = {
        link.split("/")[1] for link in re.findall(r'href="(runs/[^"]+)"', after) if (root / link).exists()
    }
    assert linked == {path.name for path in (root / "runs").iterdir()}


def test_a_broken_or_foreign_cache_is_never_trusted(pages, tmp_path):
    root = shutil.copytree(pages[0]["overview"].parent, tmp_path / "copy")
    right, content = overview(root), (root / CACHE).read_bytes()
    foreign = (pages[0]["fitted"].parents[2] / CACHE).read_bytes()
    for broken in (b"", content[:500], content.replace(b'"breach"', b'"ok"'), foreign):
        (root / CACHE).write_bytes(broken)
        assert overview(root) == right


def test_past_runs_are_read_once_and_a_damaged_one_is_named(pages, tmp_path):
    root = shutil.copytree(pages[0]["overview"].parent, tmp_path / "copy")
    right = overview(root)
    (root / "runs" / pages[1].run_id / "manifest.sha256").write_bytes(b"damaged")
    assert overview(root) == right
    (root / CACHE).unlink()
    assert "Run calwatch verify --workspace" in overview(root)


def test_a_damaged_table_of_an_earlier_run_stops_no_later_one(pages, tmp_path):
    root = shutil.copytree(pages[0]["overview"].parent, tmp_path / "copy")
    for path in (root / "runs" / pages[1].run_id).glob("*.parquet"):
        path.write_bytes(b"damaged")
    assert "The risks are off at" in words(reported(root, PLAN)[0])


@given(st.floats(-1e3, 1e3), st.floats(1e-4, 1e3))
def test_an_axis_covers_its_range_with_few_ticks(low, width):
    axis = round_axis(low, low + width)
    assert axis.low <= low + 1e-6 * width
    assert axis.high >= low + width * (1 - 1e-6)
    assert 2 <= len(axis.ticks) <= 7


def test_titles_name_the_record_or_the_site_and_records_show_the_date_of_their_data(pages):
    paths, manifest = pages
    titles = {
        name: html.unescape(re.search("<title>(.*)</title>", it.read_text())[1]) for name, it in paths.items()
    }
    assert [titles[name] for name in ("network", "refused", "release", "site", "overview")] == [
        f"{title} · study" for title in ("Run 1", "Run 2", "Release 5", MARKUP, "Overview")
    ]
    assert f"data of {manifest.data_date:%-d %B %Y}" in words(paths["overview"])


def test_every_table_of_results_says_which_version_and_which_patients(pages):
    page = pages[0]["fitted"].read_text()
    results = page[page.index(">Calibration</h") : page.index(">Who the patients are</h")]
    captions = re.findall(r"<table[^>]*>(?:<caption>(.*?)</caption>)?", results)
    assert len(captions) > 10
    assert all(re.match(r"Version 1, on 1,800 patients at Central, who were held out", it) for it in captions)


def test_one_figure_has_one_interval_and_one_rounding(pages, tmp_path):
    paths, manifest = pages
    root, north = paths["overview"].parent, {"site": "North", "subgroup": "all"}
    benefit = table(root, manifest, "metrics", metric="net_benefit", **north)
    on_curve = table(root, manifest, "decision_curve", threshold=1 / 41, **north)
    assert benefit[["low", "high"]].to_numpy().tolist() == on_curve[["low", "high"]].to_numpy().tolist()

    source = saved(pd.DataFrame({"risk": [0.05] * 50, "outcome": [1] + [0] * 49}), tmp_path / "few.csv")
    printed = calwatch("evaluate", source, "--no-plots", "--threshold", "0.02439", "--out", tmp_path / "out")
    for text in (printed, words(tmp_path / "out" / "report.html")):
        assert "1 event in 50 patients, where 2.5 were predicted" in text
        assert set(re.findall(r"2\.4\d*%", text)) == {"2.4%"}


def test_the_plans_words_name_the_event_and_the_action(tmp_path):
    said = "words: {event: ovarian cancer, treated: referred, untreated: reassured}"
    rows, root = patients(5000, shift=-0.9), tmp_path / "workspace"
    page, manifest = reported(root, STUDY + SCORED + said, rows)
    source = saved(
        rows.rename(columns={"usual_risk": "risk", "major_event_30d": "outcome"}), tmp_path / "a.csv"
    )
    options = ["--no-plots", "--cost-ratio", 40, "--words", "ovarian cancer", "referred", "reassured"]
    printed = calwatch("evaluate", source, *options, "--out", tmp_path / "out")
    assert "cases of ovarian cancer in 5,000 patients" in manifest.sites[0].evidence
    assert "referred" in printed and "cases of ovarian cancer" in printed
    for text in map(words, (page, root / site_page_name("Central"), tmp_path / "out" / "report.html")):
        assert all(word in text for word in ("ovarian cancer", "referred", "reassured"))
        assert not re.search(r"(?i)treated|admi[st]|the event\b(?! rate)", text)


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        started = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split())
        yield started
        started.close()


OPEN_ALL = "document.querySelectorAll('details').forEach(it => it.open = true)"
CUT = "[...document.querySelectorAll('.scroll')].filter(it => it.scrollWidth > it.clientWidth).length"
COLLIDING = """[...document.querySelectorAll('.ruler')].filter(ruler => {
    const boxes = [...ruler.querySelectorAll('text')].map(it => it.getBoundingClientRect());
    return boxes.some((box, at) => at && box.left < boxes[at - 1].right);
}).length"""


def test_pages_load_offline_fit_a_phone_and_keep_names_as_text(pages, browser):
    page, faults, requests = browser.new_page(viewport={"width": 375, "height": 700}), [], []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda fault: faults.append(fault))
    page.on("request", lambda request: requests.append(request.url))
    for name, path in pages[0].items():
        page.goto(path.as_uri())
        page.evaluate(OPEN_ALL)
        assert page.locator("script, img").count() == 0, name
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, name
        assert (page.evaluate(CUT), page.evaluate(COLLIDING)) == (0, 0), name
        if name == "network":
            assert MARKUP in page.inner_text("body")
            assert LEVEL in page.inner_text("body")
    assert faults == []
    assert requests == [path.as_uri() for path in pages[0].values()]


def test_links_reach_a_site_among_many_and_lead_back(pages, browser):
    page = browser.new_page(viewport={"width": 390, "height": 700})
    page.goto((pages[0]["many"].parents[2] / "index.html").as_uri())
    page.get_by_role("link", name="Site 3").first.click()
    page.get_by_role("link", name="Run 1").click()
    card = page.locator("article", has=page.get_by_role("heading", name="Site 3", exact=True))
    expect(card.get_by_role("heading", name="Site 3")).to_be_in_viewport()
    card.locator("..").get_by_role("link", name="Back to the list of sites").click()
    expect(page.get_by_role("heading", level=1)).to_be_in_viewport()
    card.get_by_role("link", name="Today's status").click()
    assert page.title() == "Site 3 · study"


def test_a_site_in_breach_prints_open(pages, browser):
    page = browser.new_page()
    page.goto(pages[0]["many"].as_uri())
    page.emulate_media(media="print")
    shown = "it => it.checkVisibility()"
    for site, printed in (("Site 7", True), ("Site 3", False)):
        assert page.locator("caption", has_text=f"patients at {site}").last.evaluate(shown) == printed


@pytest.mark.skipif(not AXE.exists(), reason="axe-core is not installed: see .ci/run")
@pytest.mark.parametrize("width", [390, 1280])
def test_axe_finds_nothing_serious(pages, browser, width):
    page = browser.new_page(viewport={"width": width, "height": 800})
    for name in ("overview", "site", "release", "refused", "backtest", "evaluation"):
        page.goto(pages[0][name].as_uri())
        page.evaluate(OPEN_ALL)
        page.evaluate(AXE.read_text())
        found = page.evaluate("axe.run().then(it => it.violations)")
        assert [it["id"] for it in found if it["impact"] in ("serious", "critical")] == [], name
