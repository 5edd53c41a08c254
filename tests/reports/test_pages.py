"""Every kind of page, from real runs: what it says, and how it loads in a browser."""

import html
import re
import shutil
from datetime import date

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright
from scipy.special import expit, logit

from tasks.releases import record_decision
from tasks.reports import write_overview
from tasks.reports.chart import round_axis
from tasks.reports.digest import CACHE
from tasks.workspace.layout import Workspace
from tests.pipeline.helpers import FEED, FITTED, SCORED, STUDY, calwatch, patients, run, saved, table

MARKUP = "<img src=x onerror=alert(1)>"
LEVEL = "</text><script>alert(2)</script>"
PLAN = (STUDY + SCORED).replace("Female:", f'"{LEVEL}":')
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
        write_overview(workspace)
    return (root / "index.html").read_text()


def words(page):
    body = (page if isinstance(page, str) else page.read_text()).partition("<body>")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", body)).split())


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
        "fitted": reported(folder / "fitted", STUDY + FITTED + "split: {resamples: 5}", patients(6000)),
        "no holdout": reported(
            folder / "whole", STUDY + FITTED + "split: {holdout: 0, resamples: 30}", patients(900)
        ),
        "failed": reported(folder / "failed", STUDY + FITTED, patients(40)),
        "backtest": reported(folder / "replay", FEED + SCORED, drifting, kind="backtest"),
    }
    risks = drifting.rename(columns={"usual_risk": "risk", "major_event_30d": "outcome"})
    source, out = saved(risks, folder / "risks.csv"), folder / "evaluation"
    calwatch("evaluate", source, "--no-plots", "--adjust-prevalence", "--compare", "risk", "--out", out)
    paths = {name: path for name, (path, _) in made.items()}
    return paths | {"overview": root / "index.html", "evaluation": out / "report.html"}, made["network"][1]


SAID = {
    "network": [
        "The risks are off at",
        "cannot yet exclude",
        "awaits a person's release",
        "Check first that outcomes are being",
    ],
    "refused": ["An extract was refused for North", "Why it was refused"],
    "unreadable": ["could not be read", "junk.csv was refused"],
    "idle": ["Nothing new to judge", "Last judged in run 1"],
    "fitted": ["Only new data can test the level", "curve is imprecise", "Odds ratio"],
    "no holdout": ["yet to meet new patients", "Corrected for optimism", "rows short"],
    "failed": ["No model could be made"],
    "backtest": ["would have updated the model at Central", "Never updating"],
    "evaluation": ["Risks are too low", "give --threshold", "The second model", "Adjusting for the base"],
    "overview": ["Correction awaits release", "Extract refused", "could not read an extract"],
}


def test_each_page_says_what_happened(pages):
    for name, phrases in SAID.items():
        text = words(pages[0][name])
        assert [phrase for phrase in phrases if phrase not in text] == [], name
        assert not re.search(r"\b(nan|inf|accuracy)\b|\bNone\b(?![: ])", text), name
    assert pages[0]["fitted"].stat().st_size < 1e6


def test_the_brief_gives_patients_per_1000_and_the_real_threshold(pages):
    paths, manifest = pages
    root, text = paths["overview"].parent, words(paths["network"])
    model = manifest.state.first_model
    stored = table(root, manifest, "metrics", site=MARKUP, model=model, subgroup="all")
    value = stored.set_index("metric")["estimate"]
    real = expit(value["joint_intercept"] + value["slope"] * logit(1 / 41))
    assert f"really admitting from about {real:.1%}, or {1 / real - 1:.0f} for one" in text
    admitted, caught, missed = (value[name] / 4 for name in ("admitted", "caught", "missed"))
    shown = re.search(r"In use (\S+) (\S+) (\S+) If released", text).groups()
    assert list(map(float, shown)) == pytest.approx([admitted, caught, missed], abs=0.5)


def test_a_tiny_site_is_suppressed_and_the_totals_are_rounded(pages):
    text = words(pages[0]["network"])
    assert "Suppressed: with under 10 patients" in text
    assert "Tiny under 10" in text
    assert "about 8,000" in text
    assert "8,002" not in text


def test_the_overview_puts_the_worst_first_and_follows_a_release(pages, tmp_path):
    root = shutil.copytree(pages[0]["overview"].parent, tmp_path / "copy")
    before = words(overview(root))
    assert before.index(f"{MARKUP} Breach Correction awaits release") < before.index("Tiny Too few")
    record_decision(Workspace(root), "release", MARKUP, by="lead", reason="Agreed.")
    after = overview(root)
    assert f"{MARKUP} Corrected, not yet tested" in words(after)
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
    (root / "runs" / pages[1].run_id / "sites.parquet").write_bytes(b"damaged")
    assert overview(root) == right
    (root / CACHE).unlink()
    assert "Run calwatch verify" in overview(root)


@given(st.floats(-1e3, 1e3), st.floats(1e-4, 1e3))
def test_an_axis_covers_its_range_with_few_ticks(low, width):
    axis = round_axis(low, low + width)
    assert axis.low <= low + 1e-6 * width
    assert axis.high >= low + width * (1 - 1e-6)
    assert 2 <= len(axis.ticks) <= 7


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_pages_load_offline_fit_a_phone_and_keep_names_as_text(pages):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split())
        page, faults, requests = browser.new_page(viewport={"width": 375, "height": 700}), [], []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(fault))
        page.on("request", lambda request: requests.append(request.url))
        for name, path in pages[0].items():
            page.goto(path.as_uri())
            page.evaluate("document.querySelectorAll('details').forEach(it => it.open = true)")
            assert page.locator("script, img").count() == 0, name
            assert page.evaluate("document.documentElement.scrollWidth") <= 375, name
            if name == "network":
                assert MARKUP in page.inner_text("body")
                assert LEVEL in page.inner_text("body")
        browser.close()
    assert faults == []
    assert requests == [path.as_uri() for path in pages[0].values()]
