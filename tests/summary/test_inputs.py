"""Input file selection, and handling of corrupt input."""

import gzip
import itertools
import json
import os

import pytest
from ledgers import make_line, make_multi_node_lines, run_summary, serialize_lines, summarize_rows
from summary_data import GIB, convert_line_to_record, generate_varied_lines

LEDGER = serialize_lines(
    [make_line(1), *make_multi_node_lines(2, [GIB, 2 * GIB]), make_line(3, user="Zoë")]
)


def list_job_ids(*paths, **options):
    result = run_summary(*paths, "--jobs", "--sort", "job", "--format", "json", **options)
    return [job["job_id"].removesuffix(".head") for job in json.loads(result.stdout)], result.stderr


def test_directory_scan_reads_only_ledgers_and_records(tmp_path):
    (tmp_path / "deep/er").mkdir(parents=True)
    (tmp_path / "deep/er/node01-2027-01.jsonl").write_text(
        serialize_lines([make_line(1), make_line(2)])
    )
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    for job in (2, 3):
        (tmp_path / f"pbsmem-{job}.json").write_text(convert_line_to_record(make_line(job)))
    for name in (
        ".pbsmem-4.json.part",
        ".a.jsonl",
        "other.json",
        "pbsmem-3.csv",
        "pbsmem-3.html",
        "pbsmem-3.txt",
    ):
        (tmp_path / name).write_text(convert_line_to_record(make_line(4)))
    os.mkfifo(tmp_path / "pbsmem-5.json")
    (tmp_path / ".pbsmem-6.json").write_text(convert_line_to_record(make_line(6)))
    assert list_job_ids(tmp_path) == (["1", "2", "3", "6"], "")
    assert list_job_ids(*tmp_path.glob("pbsmem-3.*")) == (["3"], "")


def test_no_path_reads_the_users_history(tmp_path):
    environment = os.environ | {"HOME": str(tmp_path)}
    assert "no job history in" in run_summary(env=environment, status=2).stderr
    history = tmp_path / ".local/state/pbsmem/ledger"
    history.mkdir(parents=True)
    (history / "n1-2027-01.jsonl").write_text(serialize_lines([make_line(1, record_path="/a")]))
    assert list_job_ids(env=environment) == (["1"], "")


def test_piped_and_reformatted_records_are_read(tmp_path):
    records = [convert_line_to_record(make_line(job), rows=2000) for job in range(10, 20)]
    assert list_job_ids("-", stdin="".join(records)) == ([str(job) for job in range(10, 20)], "")
    for layout in ({"indent": 0}, {"indent": "\t"}, {}):
        (tmp_path / "pbsmem-10.json").write_text(json.dumps(json.loads(records[0]), **layout))
        assert list_job_ids(tmp_path) == (["10"], "")


@pytest.mark.parametrize("truncated_size", [0, 1000])
def test_truncated_record_is_reported_once(tmp_path, truncated_size):
    (tmp_path / "pbsmem-1.json").write_text(convert_line_to_record(make_line(1), rows=20_000))
    (tmp_path / "pbsmem-2.json").write_text(convert_line_to_record(make_line(2))[:truncated_size])
    assert list_job_ids(".", cwd=tmp_path) == (
        ["1"],
        "pbsmem: ./pbsmem-2.json:1: skipped: torn, or not JSON\npbsmem: skipped 1 line in 1 file\n",
    )


@pytest.mark.parametrize(
    "ledger_text",
    [
        LEDGER.replace("\n", "\r\n"),
        "\ufeff" + LEDGER + "\ufeff" + LEDGER,
        "\n" + LEDGER.replace("\n", "\n \n\r\n"),
        LEDGER.rstrip(),
        LEDGER.replace('": ', '" : ').replace(", ", " ,\t"),
        LEDGER.replace(str(GIB), "1.073741824e9").replace(": 1,", ": 1.0,"),
        LEDGER.replace('"format": 1,', '"added_later": [{"user": 1}], "format": 1,'),
        "".join(
            json.dumps(json.loads(line), sort_keys=True) + "\n" for line in LEDGER.splitlines()
        ),
    ],
    ids=[
        "crlf",
        "marks",
        "blank lines",
        "no last newline",
        "spaces",
        "exponents",
        "new field",
        "order",
    ],
)
def test_encoding_variants_produce_same_output(ledger_text):
    result = run_summary("-", stdin=ledger_text)
    assert (result.stdout, result.stderr) == (run_summary("-", stdin=LEDGER).stdout, "")


@pytest.mark.parametrize(
    ("corrupt_line", "cause"),
    [
        (json.dumps(make_line(9))[:-1], "torn, or not JSON"),
        (json.dumps(make_line(9)) * 2, "torn, or not JSON"),
        (json.dumps(make_line(9))[:500] + json.dumps(make_line(8)), "torn, or not JSON"),
        ("{", "torn, or not JSON"),
        ("\0" * 4096, "torn, or not JSON"),
        ('{"a":' + "[" * 5000, "torn, or not JSON"),
        ('{"level": "info", "format": 7}', "not a pbsmem record"),
        (json.dumps([make_line(9)]), "an array; pass it through jq -c '.[]'"),
        (json.dumps(make_line(9, run_id=None)), 'no "run_id"'),
        (json.dumps(make_line(9, -1)), '"peak_rss_bytes" is not in range'),
        (json.dumps(make_line(9, "1gb")), '"peak_rss_bytes" is not a number'),
        (json.dumps(make_line(9, end_time="today")), '"end_time" is not a time'),
    ],
    ids=range(12),
)
def test_corrupt_line_is_skipped_without_affecting_others(tmp_path, corrupt_line, cause):
    (tmp_path / "a.jsonl").write_text(
        f"{serialize_lines([make_line(1)])}\n{corrupt_line}\n{serialize_lines([make_line(2)])}"
    )
    assert list_job_ids("a.jsonl", cwd=tmp_path) == (
        ["1", "2"],
        f"pbsmem: a.jsonl:3: skipped: {cause}\npbsmem: skipped 1 line in 1 file\n",
    )


@pytest.mark.parametrize(
    "options",
    [
        "--user user1",
        "--verdict limit_hit,fit",
        "--node node013",
        "--node node02 --verdict fit",
        "--queue batch --since 2026-12-15",
        "--name sweep-7",
    ],
)
def test_filter_on_files_merges_runs_as_on_a_pipe(tmp_path, options):
    """Only in a file is a rejected line dropped, and read again if its job is selected."""
    source = generate_varied_lines(seed=1, day_count=31)
    text = "".join(line for _, line in itertools.islice(source, 600))
    copied_line = make_line(1, user="user1", job_name="sweep-7", node="node013")
    text += convert_line_to_record(copied_line | {"user": "bob", "job_name": "x", "node": "n9"})
    (tmp_path / "a.jsonl").write_text("\ufeff" + text.replace("\n", "\r\n"))
    ledger_text = serialize_lines([copied_line, *make_multi_node_lines(2, [GIB, 2 * GIB])])
    (tmp_path / "b.jsonl").write_text(ledger_text)
    arguments = ["--jobs", "--format", "csv", *options.split()]
    expected = run_summary("-", *arguments, stdin=text + ledger_text).stdout
    assert expected.count("\n") > 1
    assert run_summary(tmp_path, *arguments).stdout == expected


def test_filter_applies_to_the_ledgers_copy_of_a_run(tmp_path):
    (tmp_path / "a.jsonl").write_text(serialize_lines([make_line(1), make_line(2, "1gb")]))
    (tmp_path / "pbsmem-1.json").write_text(convert_line_to_record(make_line(1, user="bob")))
    ids, errors = list_job_ids(tmp_path, "--user", "bob")
    assert ids == []
    assert 'a.jsonl:2: skipped: "peak_rss_bytes" is not a number' in errors


def test_absent_field_does_not_inherit_from_previous_line():
    lines = [make_line(1, account="physics"), make_line(2)]
    del lines[1]["account"], lines[1]["request"]["mem_bytes"]
    rows = summarize_rows(lines, "--jobs", "--by", "account", "--sort", "job")
    assert [(row["account"], row["requested_bytes"]) for row in rows] == [
        ("physics", 4 * GIB),
        (None, None),
    ]


def test_ids_of_any_form_are_preserved():
    ids = {
        ("7[1].a.example.org", "7[1].a.example.org+5"),
        ("7[1].b.example.org", "7[1].b.example.org+5"),
        ("8", "8+1"),
        ("8.head", "8.head"),
        ("9", "9.head+1+2"),
        ("a.b[3].head", "a.b[3].head+1"),
        (None, "0f.3c"),
    }
    lines = [make_line(0, job_id=job_id, run_id=run_id) for job_id, run_id in ids] * 2
    rows = summarize_rows(lines, "--jobs")
    assert len(rows) == len(ids)
    assert {(row["job_id"], row["run_id"]) for row in rows} == ids
    arrays = {row["key"] for row in summarize_rows(lines, "--by", "array")}
    assert {"7[].a.example.org", "7[].b.example.org", "a.b[].head", "8", "8.head"} <= arrays


def test_skipped_lines_are_counted_and_first_five_reported():
    ids, errors = list_job_ids(
        "-", stdin="".join(serialize_lines([make_line(job)]) + "x\n" for job in range(1000))
    )
    assert len(ids) == 1000
    assert errors.splitlines()[4:] == [
        "pbsmem: standard input:10: skipped: torn, or not JSON",
        "pbsmem: standard input: skipped 995 more",
        "pbsmem: skipped 1,000 lines in 1 file",
    ]


def test_newer_format_is_rejected_with_version(tmp_path):
    (tmp_path / "new.jsonl").write_text(serialize_lines([make_line(1), make_line(2, format=2)]))
    result = run_summary(tmp_path, status=2)
    assert result.stdout == ""
    assert "new.jsonl:2: format 2 is from a newer pbsmem" in result.stderr


def test_unreadable_file_is_reported(tmp_path):
    (tmp_path / "a.jsonl").write_text(LEDGER)
    (tmp_path / "b.jsonl.gz").write_bytes(gzip.compress(LEDGER.encode()))
    ids, errors = list_job_ids(tmp_path, status=1)
    assert ids == ["1", "2", "3"]
    assert "b.jsonl.gz: compressed; pipe it through zcat" in errors
    assert "gone: No such file" in run_summary(tmp_path / "gone", status=2).stderr
    (tmp_path / "wide").write_text(LEDGER, encoding="utf-16")
    assert "wide:1: skipped: not UTF-8 text" in run_summary(tmp_path / "wide", status=1).stderr


def test_empty_result_is_reported_in_each_format(tmp_path):
    assert "found no ledger line" in run_summary(tmp_path).stdout
    assert "none of those read matches" in run_summary("-", "--user", "x", stdin=LEDGER).stdout
    assert json.loads(run_summary(tmp_path, "--format", "json").stdout) == []
    assert run_summary(tmp_path, "--format", "csv").stdout.count("\n") == 1
    assert "No jobs" in run_summary(tmp_path, "--format", "html").stdout


def test_maximum_values_do_not_overflow():
    max_bytes = 1 << 60
    extreme_fields = dict(
        request_fields={"pmem_bytes": max_bytes}, walltime_s=1e9, end_time="9999-12-31T23:59:59Z"
    )
    lines = [
        *make_multi_node_lines(1, [max_bytes] * 20, **extreme_fields),
        make_line(2, 0, cores=2**31 - 1, **extreme_fields),
        make_line(3),
    ]
    actual = json.loads(run_summary("-", "--format", "json", stdin=serialize_lines(lines)).stdout)[
        0
    ]
    assert actual["peak_rss_max_bytes"] == max_bytes
    assert actual["unused_gib_hours"] == pytest.approx(max_bytes / GIB * 1e9 / 3600)
    run_summary("-", "--by", "name", stdin=serialize_lines(lines))
    assert len(run_summary("-", "--format", "html", stdin=serialize_lines(lines)).stdout) < 100_000


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--by=owner", "expected one of user, group"),
        ("--since=01/02/2027", "expected a date such as"),
        ("--until=2027-02-30", "expected a date such as"),
        ("--since=", "since"),
        ("--by=user,x", "expected one of user, group"),
        ("--verdict=died", "expected one of fit, asked_too_much"),
        ("--what-if=missing.conf", "missing.conf: No such file"),
        ("--top=-1", "expected a whole number"),
        ("--sort=size", "peak_rss_max_bytes"),
        ("--format=xml", "expected table, csv, json or html"),
    ],
)
def test_invalid_option_is_rejected_before_reading_input(option, message):
    assert message in run_summary(option, "no such file", status=2).stderr
