"""--accounting: the scheduler's logs, alone and beside ledgers."""

import json

import pytest
from ledgers import make_line, run_summary, serialize_lines
from summary_data import GIB

END_TIME = 1799064000  # That of make_line.


def make_accounting_record(job_id, attributes="", record_type="E", end=END_TIME):
    """A one-hour job that requested mem=4gb. Later attributes replace earlier ones."""
    return (
        f"01/04/2027 12:00:00;{record_type};{job_id};user=alice group=lab jobname=fit queue=batch "
        f"start={end - 3600} exec_host=node01/0 Resource_List.mem=4gb end={end} Exit_status=0 "
        f"resources_used.mem=2097152kb resources_used.walltime=01:00:00 {attributes}\n"
    )


@pytest.fixture
def summarize_log(tmp_path):
    def run_on_records(records, *arguments, ledger_lines=None):
        (tmp_path / "20270104").write_bytes("".join(records).encode(errors="surrogateescape"))
        paths = ["--accounting", tmp_path] + ["-"] * (ledger_lines is not None)
        stdin = serialize_lines(ledger_lines or [])
        result = run_summary(*paths, "--format", "json", *arguments, stdin=stdin)
        assert result.stderr == ""
        return json.loads(result.stdout)

    return run_on_records


def test_values_are_labelled_and_zero_is_unmeasured(summarize_log):
    records = [
        make_accounting_record("1.head", record_type="S"),
        make_accounting_record("1.head"),
        make_accounting_record("2.head", "resources_used.mem=0kb"),
        make_accounting_record("3.head", "Exit_status=271"),
        make_accounting_record("4.head", "Exit_status=-10"),
    ]
    (row,) = summarize_log(records * 2, "--by", "name")
    assert (row["jobs"], row["unmeasured"], row["source"]) == (4, 1, "scheduler")
    assert (row["requested_gib_hours"], row["unused_gib_hours"]) == (12, 4)
    assert (row["died_of_memory"], row["failed"], row["cancelled"]) == (1, 1, 1)
    assert row["suggested_request"] is None
    assert "the scheduler's own" in run_summary("--accounting", "-", stdin=records[1]).stdout


@pytest.mark.parametrize("attribute", ["account=my big project", 'account="my big project"'])
def test_account_keeps_its_spaces(summarize_log, attribute):
    record = make_accounting_record("1.head").replace("jobname=", f"{attribute} jobname=")
    assert [row["key"] for row in summarize_log([record], "--by", "account")] == ["my big project"]


def test_rerun_is_not_a_failure(summarize_log):
    records = [
        make_accounting_record("1.head", "Exit_status=-11 run_count=1", "R"),
        # On Torque the same status is a walltime kill, and a rerun's record is empty.
        make_accounting_record("2.head", "Exit_status=-11"),
        "01/04/2027 12:00:00;R;3.head;\n",
    ]
    (row,) = summarize_log(records)
    assert (row["jobs"], row["cancelled"], row["failed"]) == (2, 1, 1)


@pytest.mark.parametrize(
    ("job_id", "attributes", "ledger_fields"),
    [
        ("1.head", "", dict(run_id=f"1.head+{END_TIME - 3600}", end_time="2027-01-05T00:00:00Z")),
        ("1", "", dict(run_id=f"1.head+{END_TIME - 3599}")),
        ("1.head.example.org", "run_count=2", dict(run_id="1.head+2", scheduler="openpbs")),
    ],
)
def test_run_in_both_inputs_counts_once_with_ledger_value(
    summarize_log, job_id, attributes, ledger_fields
):
    earlier_run = make_accounting_record(job_id, "Exit_status=-11", "R", END_TIME - 7200)
    records = [earlier_run, make_accounting_record(job_id, attributes)]
    ledger_lines = [make_line(1, 3 * GIB, **ledger_fields)]
    rows = summarize_log(records, "--jobs", "--sort", "peak", ledger_lines=ledger_lines)
    assert [(row["source"], row["peak_rss_bytes"], row["exit_status"]) for row in rows] == [
        ("pbsmem", 3 * GIB, 0),
        ("scheduler", 2 * GIB, -11),
    ]


def test_reused_job_number_is_counted_as_distinct_job(summarize_log):
    records = [make_accounting_record("1.head", end=END_TIME - 10**7)]
    (row,) = summarize_log(records, ledger_lines=[make_line(1)])
    assert (row["jobs"], row["scheduler_jobs"], row["source"]) == (2, 1, "both")


def test_multi_node_usage_is_not_attributed_to_a_node(summarize_log):
    records = [make_accounting_record("1", "exec_host=a/0-1+b/0 resources_used.mem=1000b")]
    assert summarize_log(records)[0]["peak_rss_max_bytes"] == 1000
    assert [row["unmeasured"] for row in summarize_log(records, "--by", "node")] == [1, 1]


def test_invalid_utf8_is_replaced(summarize_log):
    records = [make_accounting_record("1", "jobname=caf\udce9")]
    assert summarize_log(records, "--by", "name")[0]["key"] == "caf?"


def test_non_accounting_file_is_reported():
    result = run_summary("--accounting", "-", stdin=serialize_lines([make_line(1)]), status=1)
    assert "standard input:1: skipped: not an accounting record" in result.stderr


def test_failure_is_listed_with_unknown_cause(summarize_log):
    records = [make_accounting_record("1"), make_accounting_record("2", "Exit_status=1")]
    assert [
        row["job_id"] for row in summarize_log(records, "--jobs", "--verdict=failed_other")
    ] == ["2"]
    text = run_summary("--accounting", "-", "--by=name", stdin=records[1]).stdout
    assert "other failures may be memory too" in text and "Suggested" not in text


def test_log_as_path_argument_reports_required_option():
    assert (
        "use --accounting" in run_summary("-", stdin=make_accounting_record("1"), status=1).stderr
    )
