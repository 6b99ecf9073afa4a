"""The table, CSV, JSON and HTML output formats."""

import csv
import io
import json
import re

import pytest
from ledgers import (
    make_line,
    make_multi_node_lines,
    run_summary,
    serialize_lines,
    summarize_column,
    summarize_rows,
    summarize_single_row,
)
from summary_data import GIB

LIMIT_HIT_FIELDS = dict(verdict="limit_hit", exit_status=1, suggested_request="mem=8gb")
JOBS = [
    make_line(1, 3 * GIB),
    make_line(2, 3 * GIB, **LIMIT_HIT_FIELDS),
    make_line(3, GIB // 2, user="bob", walltime_s=7200),
    make_line(4, None, user="carol", verdict="unmeasured"),
]
SPECIAL_NAMES = [
    "=cmd|'/c calc'!A0",
    "@SUM(1)",
    'a,"b"\r\nc',
    "\x1b[2J\\",
    "</td><script>x</script>",
    "é",
]
SPECIAL_NAME_JOBS = [
    make_line(job, job_name=name, user=name, node=name) for job, name in enumerate(SPECIAL_NAMES)
]


EXPECTED_TABLE = """\
User   Jobs   Median      P95      Max  Requested  Unused  Waste  Died  Failed
bob       1  512 MiB  512 MiB  512 MiB        8.0     7.0    88%     0       0
alice     2  3.0 GiB  3.0 GiB  3.0 GiB        8.0     1.0    12%     1       1
carol     1        -        -        -          -       -      -     0       0"""
EXPECTED_FOOTER = """\
4 jobs ended on 2027-01-04: 1 failed, 1 for lack of memory.
Of 16.0 GiB-hours requested, 8.0 (50%) were unused even at the peak.
Left out of peaks and GiB-hours: 1 job not measured.
"""


def test_table_matches_expected_text():
    table, _, footer = run_summary("-", stdin=serialize_lines(JOBS)).stdout.split("\n\n")
    assert (table, footer) == (EXPECTED_TABLE, EXPECTED_FOOTER)


@pytest.mark.parametrize(
    ("options", "keys"),
    [
        (["--sort", "key"], ["alice", "bob", "carol"]),
        (["--sort", "Max"], ["alice", "bob", "carol"]),
        (["--sort", "jobs", "--top", "2"], ["alice", "bob"]),
        (["--sort", "verdict_unmeasured"], ["carol", "alice", "bob"]),
        (["--top", "1"], ["bob"]),
        (["--top", "9"], ["bob", "alice", "carol"]),
    ],
)
def test_sort_and_top_select_expected_rows(options, keys):
    assert summarize_column("key", JOBS, *options) == keys


def test_jobs_view_contains_expected_fields():
    assert summarize_single_row(
        make_multi_node_lines(2, [GIB, 2 * GIB], **LIMIT_HIT_FIELDS), "--jobs"
    ) == {
        "job_id": "2.head",
        "run_id": "2.head+1",
        "job_name": "fit",
        "user": "alice",
        "queue": "batch",
        "node": "node01",
        "node_count": 2,
        "end_time": "2027-01-04T12:00:00Z",
        "walltime_s": 3600,
        "peak_rss_bytes": 3 * GIB,
        "peak_is_lower_bound": False,
        "requested_bytes": 4 * GIB,
        "unused_gib_hours": 0,
        "default_unused_gib_hours": None,
        "cap_used_share": None,
        "breach": False,
        "exit_status": 1,
        "verdict": "limit_hit",
        "suggested_request": "mem=8gb",
    }


@pytest.mark.parametrize("view", ["--by=user", "--by=queue", "--by=node", "--jobs"])
def test_csv_and_json_contain_same_values(view):
    text = run_summary("-", view, "--format", "csv", stdin=serialize_lines(JOBS)).stdout
    for cells, expected in zip(
        csv.DictReader(io.StringIO(text)), summarize_rows(JOBS, view), strict=True
    ):
        expected |= {f"verdict_{name}": n for name, n in expected.pop("verdicts", {}).items()}
        assert cells.keys() == expected.keys()
        for name, cell in cells.items():
            is_string = isinstance(expected[name], str)
            assert (cell if is_string else json.loads(cell or "null")) == expected[name]


def test_special_characters_in_names_are_escaped():
    assert summarize_column("key", SPECIAL_NAME_JOBS, "--by", "name") == sorted(SPECIAL_NAMES)
    text = run_summary("-", "--format", "csv", stdin=serialize_lines(SPECIAL_NAME_JOBS)).stdout
    keys = [cells["key"] for cells in csv.DictReader(io.StringIO(text))]
    assert keys == ["?[2J\\", SPECIAL_NAMES[4], "'" + SPECIAL_NAMES[0], "'@SUM(1)", 'a,"b"??c', "é"]
    for view in ("--by=name", "--jobs"):
        assert re.fullmatch(
            "[ -~\n]+", run_summary("-", view, stdin=serialize_lines(SPECIAL_NAME_JOBS)).stdout
        )


def test_ids_are_sorted_by_number():
    ids = ["3[2]", "3[10]", "9", "20[1]", "100"]
    lines = [make_line(job_id, node=f"n{job_id}") for job_id in reversed(ids)]
    for column in ("job_id", "run_id", "node", "unused"):
        assert summarize_column("job_id", lines, "--jobs", "--sort", column) == [
            f"{job_id}.head" for job_id in ids
        ]


def test_small_value_is_not_rounded_to_zero():
    assert (
        "Of <0.01 GiB-hours"
        in run_summary("-", stdin=serialize_lines([make_line(1, walltime_s=2)])).stdout
    )


def test_csv_numbers_have_no_exponent():
    result = run_summary(
        "-", "--jobs", "--format", "csv", stdin=serialize_lines([make_line(1, walltime_s=100000)])
    )
    assert next(csv.DictReader(io.StringIO(result.stdout)))["walltime_s"] == "100000"
