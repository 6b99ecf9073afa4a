"""Records and a ledger that the first release wrote open without loss."""

import csv
import html
import io
import json
import subprocess
from collections import Counter

import pytest
from harness.installation import PREFIX, SOURCE_DIRECTORY

DATA_DIRECTORY = SOURCE_DIRECTORY / "tests/data/format-1"
RECORD_PATHS = sorted(DATA_DIRECTORY.glob("pbsmem-*.json"))
LEDGER_PATH = DATA_DIRECTORY / "node1-2027-01.jsonl"
LEDGER_LINES = [json.loads(line) for line in LEDGER_PATH.read_text().splitlines()]

parametrize_by_record = pytest.mark.parametrize("path", RECORD_PATHS, ids=lambda path: path.stem)
parametrize_by_input = pytest.mark.parametrize(
    "paths",
    [[LEDGER_PATH], RECORD_PATHS, [DATA_DIRECTORY]],
    ids=["ledger", "records", "ledger-and-records"],
)


def run_pbsmem(*arguments):
    """Returns stdout. A warning on stderr, such as one about a skipped line, fails the test."""
    command = [PREFIX / "bin/pbsmem", *arguments]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=60)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def assert_contains_fields(actual, expected, json_path="$"):
    """Asserts that `actual` equals `expected`, except for object members that only it has."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert name in actual, f"{json_path}.{name} is missing"
            assert_contains_fields(actual[name], value, f"{json_path}.{name}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), json_path
        for index, value in enumerate(expected):
            assert_contains_fields(actual[index], value, f"{json_path}[{index}]")
    else:
        assert actual == expected, json_path
        assert isinstance(actual, bool) == isinstance(expected, bool), json_path


def test_data_set_is_complete():
    assert len(RECORD_PATHS) == len(LEDGER_LINES) == 7


@parametrize_by_record
def test_show_json_preserves_every_stored_field(path):
    output = json.loads(run_pbsmem("show", path, "--format", "json"))
    assert_contains_fields(output, json.loads(path.read_text()))


@parametrize_by_record
@pytest.mark.parametrize("output_format", ["text", "html"])
def test_show_report_contains_stored_diagnosis(path, output_format):
    record = json.loads(path.read_text())
    output = " ".join(html.unescape(run_pbsmem("show", path, "--format", output_format)).split())
    note_texts = [note["text"] for note in record["notes"]]
    for text in (record["job_id"], *record["explanation"], *note_texts):
        assert text in output
    assert (record["suggested_request"] or "") in output


@parametrize_by_record
def test_show_csv_contains_all_timeline_rows(path):
    (node,) = json.loads(path.read_text())["nodes"]
    rows = list(csv.DictReader(io.StringIO(run_pbsmem("show", path, "--format", "csv"))))
    for name, values in node["timeline"].items():
        assert [float(row[name]) for row in rows] == values, name


@parametrize_by_input
def test_summary_counts_each_job_once(paths):
    (group,) = json.loads(run_pbsmem("summary", *paths, "--format", "json"))
    assert group["jobs"] == len(LEDGER_LINES)
    assert Counter(group["verdicts"]) == Counter(line["verdict"] for line in LEDGER_LINES)


@parametrize_by_input
def test_summary_job_rows_contain_stored_values(paths):
    rows = json.loads(run_pbsmem("summary", *paths, "--jobs", "--format", "json"))
    names = ("job_id", "job_name", "end_time", "peak_rss_bytes", "exit_status", "verdict")
    names += ("walltime_s", "suggested_request")
    assert {row["run_id"]: [row[name] for name in names] for row in rows} == {
        line["run_id"]: [line[name] for name in names] for line in LEDGER_LINES
    }


@pytest.mark.parametrize("output_format", ["table", "csv", "html"])
def test_summary_lists_each_job_in_every_format(output_format):
    output = run_pbsmem("summary", LEDGER_PATH, "--jobs", "--format", output_format)
    assert [line["job_id"] for line in LEDGER_LINES if line["job_id"] not in output] == []
