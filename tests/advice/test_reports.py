"""The report after a real allocation failure, and `pbsmem show`."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from sizing import RunResult, run_show, run_with_request

REPORTS_DOC = Path(__file__).parents[2] / "docs/reports.md"


@pytest.fixture(name="allocation_failure_run", scope="module")
def run_failing_allocation(program_directory: Path) -> RunResult:
    script = "a <- numeric(4e7); Sys.sleep(0.5); b <- numeric(4e7)"
    return run_with_request(
        f"Rscript -e '{script}'; echo done", {"pvmem": "600mb"}, program_directory
    )


def test_report_starts_with_cause_and_suggested_request(allocation_failure_run: RunResult) -> None:
    lines = allocation_failure_run.output[
        allocation_failure_run.output.index(" Memory report: ") :
    ].splitlines()
    assert allocation_failure_run.record["exit_status"] == 0
    assert lines[1] == "Out of memory: R reached the per-process limit, pvmem=600mb."
    assert re.fullmatch(r"It had 4\d\d MiB mapped and was refused 305 MiB more.", lines[2])
    assert re.match(r"It failed at 00:00:\d\d: R ", lines[3])
    assert lines[lines.index("") + 1] == "Next time, ask for at least:   #PBS -l pvmem=1200mb"


@pytest.mark.parametrize("language", ["de", "fr", "es", "ja", "ru", "zh_CN"])
def test_localized_r_allocation_errors_are_recognized(
    language: str, program_directory: Path
) -> None:
    command = "Rscript -e 'x <- numeric(2^27)'"
    result = run_with_request(
        command, {"pvmem": "600mb"}, program_directory, LANGUAGE=language, LC_ALL="C.UTF-8"
    )
    assert "cannot allocate" not in result.output
    assert result.record["verdict"] == "limit_hit", result.output
    assert result.record["nodes"][0]["clues"][0]["size_bytes"] == 1 << 30


@pytest.mark.parametrize(
    ("command", "verdict", "expected_text"),
    [
        ("Rscript -e 'matrix(0, 1e7, 1e7)'", "limit_hit", "check the dimensions"),
        ("java -Xmx64m Heap", "failed_other", "Raise -Xmx"),
        ("Rscript -e 'stop(1)'", "failed_other", "failed with exit status 1"),
        ("sleep 0.3; kill -SEGV $$", "failed_other", "SIGSEGV"),
    ],
)
def test_failure_unrelated_to_request_has_no_suggestion(
    command: str, verdict: str, expected_text: str, program_directory: Path
) -> None:
    record = run_with_request(command, {"pvmem": "8gb"}, program_directory).record
    assert (record["verdict"], record["suggested_request"]) == (verdict, None)
    assert expected_text in " ".join(record["explanation"])


def test_show_finds_record_by_path_job_id_or_stdin(
    allocation_failure_run: RunResult, tmp_path: Path
) -> None:
    for name, job in [("52-1", "first run"), ("52-1.2", "rerun"), ("52-12", "other"), ("52", "x")]:
        text = json.dumps(allocation_failure_run.record | {"job_name": job})
        (tmp_path / f"pbsmem-{name}.json").write_text(text)
    assert "Job          rerun," in run_show("52[1].head", cwd=tmp_path).stdout
    assert "Job          first run," in run_show("pbsmem-52-1.json", cwd=tmp_path).stdout
    assert "Job          other," in run_show("pbsmem-52-12.", cwd=tmp_path).stdout
    piped = run_show(
        "-", "--format", "json", input="\ufeff" + allocation_failure_run.path.read_text()
    )
    assert json.loads(piped.stdout) == allocation_failure_run.record


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ([], "expected one record or job id"),
        (["4711.head"], "no pbsmem-4711.json in this directory"),
        (["52[].head"], "52[].head is an array"),
        (["n1-2027-01.jsonl"], "a ledger, not a record"),
        (["missing.json"], "missing.json: No such file"),
        (["job.o1"], "job.o1: not JSON"),
        (["job.o1", "--format", "pdf"], "expected text, json, csv or html"),
    ],
)
def test_show_error_names_invalid_argument(
    arguments: list[str], expected_text: str, tmp_path: Path
) -> None:
    (tmp_path / "job.o1").write_text("hello\n")
    (tmp_path / "pbsmem-52-1.json").touch()
    result = run_show(*arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert expected_text in result.stderr


def test_documented_plot_examples_run(allocation_failure_run: RunResult, tmp_path: Path) -> None:
    shutil.copy(allocation_failure_run.path, tmp_path / "pbsmem-4711.json")
    (tmp_path / "memory.csv").write_text(run_show("4711", "--format", "csv", cwd=tmp_path).stdout)
    for language, interpreter in [("r", "Rscript"), ("python", "/usr/bin/python3")]:
        (example,) = re.findall(f"```{language}\n(.*?)```", REPORTS_DOC.read_text(), re.DOTALL)
        (tmp_path / "example").write_text(example)
        subprocess.run([interpreter, "example"], cwd=tmp_path, check=True)
        assert (tmp_path / "memory.pdf").stat().st_size > 4000
        (tmp_path / "memory.pdf").unlink()


# A headless window is never as narrow as a phone, so the page goes in a frame that is.
NARROW_FRAME_HTML = """<iframe src="report.html" width="360" onload="
  const page = this.contentDocument, body = this.contentWindow.getComputedStyle(page.body);
  document.body.textContent = 'RESULT' + JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    curve: page.querySelector('path.area').getBoundingClientRect().width,
    background_color: body.backgroundColor,
    outside: page.querySelectorAll('script, link, [src], [href]').length,
    text: page.body.innerText})
"></iframe>"""


@pytest.mark.parametrize(
    ("scheme", "background_color"), [(1, "rgb(255, 255, 255)"), (0, "rgb(17, 21, 27)")]
)
def test_html_report_fits_narrow_viewport(
    allocation_failure_run: RunResult, scheme: int, background_color: str, tmp_path: Path
) -> None:
    name = "<script>" + "x" * 200
    record = json.dumps(allocation_failure_run.record | {"job_name": name, "help_text": name})
    (tmp_path / "report.html").write_text(run_show("-", "--format", "html", input=record).stdout)
    (tmp_path / "frame.html").write_text(NARROW_FRAME_HTML)
    browser = shutil.which("chromium") or pytest.skip("needs Chromium")
    options = [
        *("--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files"),
        *("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"),
        f"--user-data-dir={tmp_path / 'profile'}",
        f"--blink-settings=preferredColorScheme={scheme}",
    ]
    command = [browser, *options, "--dump-dom", (tmp_path / "frame.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    page = json.loads(re.search("RESULT({.*})", dom)[1])
    assert (page["overflow"], page["outside"], page["background_color"]) == (0, 0, background_color)
    assert page["curve"] > 200
    assert "#PBS -l pvmem=1200mb" in page["text"] and "&lt;script&gt;xxx" in page["text"]
