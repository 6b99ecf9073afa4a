"""The HTML page, parsed and in headless Chromium."""

import html
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest
from ledgers import make_line, run_summary, serialize_lines
from summary_data import FAULTY_NODE, GIB, write_ledgers

MARKUP_NAME = "</td><script>x</script>"


class HtmlPageParser(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= dict(attrs).keys()

    def handle_data(self, data):
        self.texts.append(data)


def render_page(lines, *arguments):
    text = run_summary("-", "--format", "html", *arguments, stdin=serialize_lines(lines)).stdout
    return "|".join(HtmlPageParser(text).texts)


@pytest.fixture(name="year_page", scope="module")
def render_year_page(tmp_path_factory):
    """The page of a year of over 100,000 jobs."""
    directory = tmp_path_factory.mktemp("review")
    write_ledgers(directory, 120_000, day_count=365)
    odd_fields = dict(walltime_s=1e9, end_time="2026-06-01T00:00:00Z")
    odd_lines = [
        make_line(1, user=MARKUP_NAME, job_name=MARKUP_NAME, node=MARKUP_NAME, **odd_fields),
        make_line(2, user="u" * 200, job_name="n" * 200, account="a" * 200, **odd_fields),
    ]
    (directory / "odd.jsonl").write_text(serialize_lines(odd_lines))
    text = run_summary(directory, "--format", "html").stdout
    shutil.rmtree(directory)
    return text


def test_page_is_self_contained_and_has_all_sections(year_page):
    page = HtmlPageParser(year_page)
    charts = {"Requested against used", "Failures over time", "Memory per core", "Waste by user"}
    views = {"By user", "By queue", "By account", "By node", "Change from the period before"}
    assert charts | views | {"Mar 2026", MARKUP_NAME} <= set(page.texts)
    suspects = [text.split(":")[0] for text in page.texts if text.startswith("Suspect node")]
    assert suspects == [f"Suspect node {FAULTY_NODE}"]
    assert page.tags.count("script") == 1 and "src" not in page.attributes
    assert not re.search(r'href="[^#]|url\(|@import|\bnan\b|\binf\b', year_page)


def test_month_is_compared_with_the_calendar_month_before():
    lines = [
        make_line(1, end_time="2027-01-31T23:59:59Z"),
        make_line(2, 2 * GIB, end_time="2027-02-01T00:00:00Z"),
        make_line(3, end_time="2027-03-31T23:59:59Z"),
    ]
    text = render_page(lines, "--since", "2027-03", "--until", "2027-04")
    assert "2027-03-01 to 2027-03-31, against 2027-02-01 to 2027-02-28.|" in text
    assert "|GiB-hours unused|2.0|3.0|+50.0%|" in text and "|+50%|" in text
    assert "period before is incomplete" in render_page(lines, "--since=2027-02", "--until=2027-03")
    assert "No job ended from 2026-12-01" in render_page(
        lines, "--since=2027-01", "--until=2027-02"
    )


def test_histogram_counts_jobs_above_site_threshold():
    machine = {"ram_per_core_bytes": 3 * GIB}
    peaks = [GIB, 6 * GIB, 6 * GIB + 2, 100 * GIB]
    lines = [make_line(peak, peak, cores=2, node_cores=2, machine=machine) for peak in peaks]
    text = render_page(lines)
    assert "Over the line: 2 jobs (50.0%)." in text and "3.0 GiB, the site's ram_per_core" in text


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_page_is_interactive_in_browser(year_page, tmp_path):
    (tmp_path / "review.html").write_text(year_page)
    shutil.copy(Path(__file__).with_name("page_driver.html"), tmp_path)
    options = "--headless --no-sandbox --allow-file-access-from-files --dump-dom --no-proxy-server"
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = ["chromium", *options.split(), *offline, f"--user-data-dir={tmp_path}"]
    result = subprocess.run(
        [*command, "page_driver.html"], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    title = re.search("<title>(.*?)</title>", result.stdout)
    assert title, result.stderr
    static = {"overflowCount": 0, "columnSeriesCount": 6, "visibleNameCounts": [0, 21]}
    assert json.loads(html.unescape(title[1])) == {
        "withoutScript": static | {"searchBoxCount": 0},
        "withScript": static | {"searchBoxCount": 4},
        "firstUserByJobs": "user0",
        "firstQueues": ["batch", "short"],
        "searchResults": ["node013"],
        "phoneOverflows": False,
    }
