"""Builders for ledger lines, and runners for `pbsmem summary`."""

import json
import os
import random
import subprocess
from pathlib import Path

from summary_data import GIB, generate_run_lines

BIN_DIRECTORY = Path(os.environ["PBSMEM_PREFIX"], "bin")
TEMPLATE_LINE = json.loads(generate_run_lines(random.Random(0), 1, 0)[0][1])
PEAK_FIELDS = [
    name for name in TEMPLATE_LINE if name.startswith("peak_") and name.endswith("_bytes")
]


def make_line(job, peak=GIB, *, request_fields=None, **fields):
    """Returns the line of a successful one-hour, one-core job that requested mem=4gb."""
    request = dict.fromkeys(TEMPLATE_LINE["request"]) | (
        {"mem_bytes": 4 * GIB} if request_fields is None else request_fields
    )
    defaults = {
        "job_id": f"{job}.head",
        "run_id": f"{job}.head+1",
        "job_name": "fit",
        "user": "alice",
        "group": "lab",
        "queue": "batch",
        "account": None,
        "node": "node01",
        "node_count": 1,
        "cores": 1,
        "node_cores": 1,
        "end_time": "2027-01-04T12:00:00Z",
        "walltime_s": 3600,
        "request": request,
        "verdict": "fit",
        "exit_status": 0,
        "suggested_request": None,
        "peak_is_lower_bound": False,
        "peak_page_table_bytes": None,
        "recommended_request": None,
        "suggested_changes": [],
        "notes": [],
    }
    return TEMPLATE_LINE | dict.fromkeys(PEAK_FIELDS, peak) | defaults | fields


def make_multi_node_lines(job, peaks, **fields):
    """A job with one core on each of several nodes."""
    fields |= {"node_count": len(peaks), "cores": len(peaks)}
    sister = {"role": "sister", "verdict": None, "exit_status": None, "suggested_request": None}
    return [
        make_line(job, peak, node=f"node{index + 1:02}", **fields) | (sister if index else {})
        for index, peak in enumerate(peaks)
    ]


def serialize_lines(lines):
    return "".join(json.dumps(entry) + "\n" for entry in lines)


def run_summary(*arguments, stdin="", status=0, **options):
    result = subprocess.run(
        [BIN_DIRECTORY / "pbsmem", "summary", *arguments],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        timeout=120,
        **options,
    )
    assert result.returncode == status, result.stderr
    return result


def summarize_rows(lines, *arguments):
    result = run_summary("-", "--format", "json", *arguments, stdin=serialize_lines(lines))
    assert result.stderr == ""
    return json.loads(result.stdout)


def summarize_single_row(lines, *arguments):
    (single_row,) = summarize_rows(lines, *arguments)
    return single_row


def summarize_column(name, lines, *arguments):
    return [entry[name] for entry in summarize_rows(lines, *arguments)]
