"""Deduplication, filters, grouping and statistics."""

import json
import math
import os
import random
from collections import Counter, defaultdict

import pytest
from ledgers import (
    make_line,
    make_multi_node_lines,
    run_summary,
    summarize_column,
    summarize_rows,
    summarize_single_row,
)
from summary_data import EXCEEDED_VERDICTS, GIB, write_ledgers


def test_group_statistics_match_expected_values():
    jobs = [make_line(1, GIB), make_line(2, 3 * GIB, walltime_s=1800), make_line(3, 5 * GIB)]
    jobs[2]["verdict"] = "used_too_much"
    actual = summarize_single_row(jobs)
    assert (actual["key"], actual["jobs"], actual["peak_rss_max_bytes"]) == ("alice", 3, 5 * GIB)
    assert actual["requested_gib_hours"] == 4 + 2 + 4
    assert actual["unused_gib_hours"] == 3 + 0.5 + 0  # Overuse does not offset unused memory.
    assert {name: n for name, n in actual["verdicts"].items() if n} == {
        "fit": 2,
        "used_too_much": 1,
    }


@pytest.mark.parametrize(
    ("count", "p50", "p95"), [(1, 1, 1), (2, 1, 2), (20, 10, 19), (21, 11, 20)]
)
def test_percentiles_use_nearest_rank(count, p50, p95):
    actual = summarize_single_row([make_line(peak, peak) for peak in range(count, 0, -1)])
    assert (actual["peak_rss_p50_bytes"], actual["peak_rss_p95_bytes"]) == (p50, p95)


@pytest.mark.parametrize(
    ("request_fields", "hours"),
    [
        ({"pvmem_bytes": 2 * GIB}, None),
        ({"pmem_bytes": GIB, "pvmem_bytes": 2 * GIB}, 4),
        ({"mem_bytes": 3 * GIB, "pvmem_bytes": 2 * GIB}, 3),
        ({"vmem_bytes": 5 * GIB}, None),
        ({}, None),
    ],
)
def test_only_mem_and_pmem_reserve_memory(request_fields, hours):
    assert (
        summarize_single_row([make_line(1, request_fields=request_fields, cores=4)])[
            "requested_gib_hours"
        ]
        == hours
    )


def test_unmeasured_jobs_are_excluded_from_peaks():
    unmeasured = [make_line(job, None, verdict="unmeasured") for job in (1, 2)]
    actual = summarize_single_row([*unmeasured, make_line(3, GIB)])
    assert (actual["jobs"], actual["unmeasured"], actual["peak_rss_p50_bytes"]) == (3, 2, GIB)
    assert (actual["requested_gib_hours"], actual["unused_gib_hours"]) == (4, 3)
    actual = summarize_single_row(unmeasured, "--by", "name")
    assert (
        actual["peak_rss_max_bytes"]
        is actual["unused_gib_hours"]
        is actual["suggested_request"]
        is None
    )


def test_lines_are_grouped_by_run_id():
    run = make_multi_node_lines(1, [GIB, 2 * GIB])
    actual = summarize_single_row([*run, *reversed(run), make_line(1, run_id="1.head+2")])
    assert (actual["jobs"], actual["verdicts"]["fit"], actual["peak_rss_max_bytes"]) == (
        2,
        2,
        3 * GIB,
    )
    assert (actual["requested_gib_hours"], actual["unused_gib_hours"]) == (8, 1 + 3)


def test_missing_node_makes_unused_memory_unknown():
    actual = summarize_single_row(make_multi_node_lines(1, [GIB, 2 * GIB])[:1])
    assert (actual["lower_bound"], actual["peak_rss_max_bytes"]) == (1, GIB)
    assert actual["unused_gib_hours"] is None


def test_epilogue_line_supersedes_orphan_line():
    orphan = make_line(1, 2 * GIB, exit_status=None, verdict="failed_other")
    for lines in ([orphan, make_line(1, 2 * GIB)], [make_line(1, 2 * GIB), orphan]):
        actual = summarize_single_row(lines)
        assert (actual["jobs"], actual["failed"], actual["peak_rss_max_bytes"]) == (1, 0, 2 * GIB)


def test_node_rows_split_peak_and_request():
    actual = summarize_rows(
        make_multi_node_lines(1, [GIB // 2, GIB], exit_status=1, verdict="failed_other"),
        "--by",
        "node",
    )
    field_names = ["key", "peak_rss_max_bytes", "requested_gib_hours", "unused_gib_hours", "failed"]
    assert [[node[name] for name in field_names] for node in actual] == [
        ["node01", GIB // 2, 2, 1.5, 1],
        ["node02", GIB, 2, 1, 1],
    ]


@pytest.mark.parametrize(
    ("by", "keys"),
    [
        ("user", ["bob", "alice"]),
        ("group", ["wet", "lab"]),
        ("account", ["p1", None]),
        ("queue", ["long", "batch"]),
        ("node", ["node02", "node01"]),
        ("name", ["sweep", "fit"]),
        ("array", ["7[].head", "1.head"]),
        ("month", ["2027-01"]),
        ("user,queue", ["bob/long", "alice/batch"]),
    ],
)
def test_groups_are_sorted_by_unused_memory(by, keys):
    bob = dict(user="bob", group="wet", account="p1", queue="long", node="node02", job_name="sweep")
    assert (
        summarize_column(
            "key", [make_line(1), make_line("7[1]", **bob), make_line("7[2]", **bob)], "--by", by
        )
        == keys
    )


@pytest.mark.parametrize(
    ("options", "jobs"),
    [
        (["--since", "2020-02"], [2, 3]),
        (["--until", "2020-02-01"], [1]),
        (["--since", "2020-02-01 00:01", "--until", "2020-03-01T01:00:01+01:00"], [3]),
        (["--since", "5000w"], [1, 2, 3]),
        (["--since", "1h"], []),
        (["--user", "bob"], [2, 3]),
        (["--user", "bob", "--queue", "batch"], [2]),
        (["--queue", "long,other", "--queue", "batch"], [1, 2, 3]),
        (["--group", "wet"], [2]),
        (["--account", "p, 1"], [1]),
        (["--name", "sweep"], [3]),
        (["--node", "node02.example.org"], [2]),
        (["--verdict", "asked_too_much,limit_hit"], [3]),
    ],
)
def test_filters_select_expected_jobs(options, jobs):
    lines = [
        make_line(1, end_time="2020-01-31T23:59:59Z", account="p, 1"),
        make_line(2, end_time="2020-02-01T00:00:00Z", user="bob", group="wet", node="node02"),
        make_line(
            3,
            end_time="2020-03-01T00:00:00Z",
            user="bob",
            queue="long",
            job_name="sweep",
            verdict="asked_too_much",
        ),
    ]
    assert summarize_column("job_id", lines, "--jobs", *options) == [f"{job}.head" for job in jobs]


def test_time_filter_never_splits_run():
    first, sister = make_multi_node_lines(1, [GIB, GIB], end_time="2027-02-01T00:00:00Z")
    sister["end_time"] = "2027-01-31T23:59:59Z"
    assert summarize_rows([first, sister], "--until", "2027-02") == []
    assert (
        summarize_single_row([first, sister], "--since", "2027-02")["peak_rss_max_bytes"] == 2 * GIB
    )


def make_lines_with_failures(*nodes):
    return [
        make_line(f"{node}-{job}", node=f"n{node}", exit_status=int(job < failed))
        for node, (failed, jobs) in enumerate(nodes)
        for job in range(jobs)
    ]


@pytest.mark.parametrize(
    ("nodes", "suspects"),
    [
        ([(15, 30), (1, 30), (2, 30), (1, 30)], ["n0"]),
        ([(2, 2), (1, 30), (2, 30)], []),
        ([(5, 30), (1, 30), (2, 30)], []),
        ([(30, 30), (30, 30)], []),
        ([(30, 30)], []),
        ([(300, 300), (15, 30), (1, 30), (2, 30), (1, 30)], ["n0", "n1"]),
    ],
)
def test_node_is_flagged_only_for_significant_failure_rate(nodes, suspects):
    actual = summarize_rows(make_lines_with_failures(*nodes), "--by", "node", "--sort", "node")
    assert [node["key"] for node in actual if node["suspect"]] == suspects


@pytest.mark.parametrize(
    ("request_fields", "peak_fields"),
    [
        ({"pvmem_bytes": 4 * GIB}, {"peak_process_vmem_bytes": 7 * GIB // 2}),
        ({"vmem_bytes": 4 * GIB}, {"peak_summed_vmem_bytes": 7 * GIB // 2}),
    ],
)
def test_memory_limit_is_compared_with_virtual_size(request_fields, peak_fields):
    line = make_line(
        1, GIB // 10, request_fields=request_fields, cores=8, node_cores=8, **peak_fields
    )
    for view in ("--by=user", "--jobs"):
        actual = summarize_single_row([line], view)
        assert (actual["cap_used_share"], actual["unused_gib_hours"]) == (0.875, None)


@pytest.mark.parametrize(
    "fields",
    [
        dict(verdict="limit_hit", exit_status=1),
        dict(verdict="oom_killed", exit_status=265),
        dict(notes=[{"code": "allocation_refused", "text": "Refused."}]),
        dict(peak_held_bytes=4 * GIB),
    ],
)
def test_out_of_memory_or_swapped_job_has_no_unused_memory(fields):
    assert summarize_single_row([make_line(1, **fields)])["unused_gib_hours"] == 0


def test_queue_default_is_excluded_from_user_unused_memory():
    defaulted = make_line(1, queue_defaults={"mem_bytes": 4 * GIB})
    other_default = make_line(2, 2 * GIB, queue_defaults={"pvmem_bytes": 4 * GIB})
    actual = summarize_single_row([defaulted, other_default])
    assert (actual["requested_gib_hours"], actual["unused_gib_hours"]) == (4, 2)
    assert (actual["default_gib_hours"], actual["default_unused_gib_hours"]) == (4, 3)


@pytest.mark.parametrize(
    ("fields", "column"),
    [
        (dict(exit_status=271, verdict="failed_other"), "cancelled"),
        (dict(exit_status=143, verdict="failed_other", scheduler="openpbs"), "cancelled"),
        (dict(exit_status=265, interactive=True), "interactive"),
        (dict(exit_status=None, verdict="failed_other"), "no_epilogue"),
    ],
)
def test_other_outcomes_are_counted_separately_from_failures(fields, column):
    lines = [make_line(job, node="n0", **fields) for job in range(16)]
    lines += [make_line(job, node="n1") for job in range(16, 100)]
    actual, _ = summarize_rows(lines, "--by", "node", "--sort", "node")
    assert (actual[column], actual["failed"], actual["suspect"]) == (16, 0, False)


def test_breach_on_any_node_is_counted():
    first, sister = make_multi_node_lines(1, [GIB, GIB])
    lines = [first, sister | {"policy_breach": {"killed": False, "audit": True}}, make_line(2)]
    assert summarize_single_row(lines)["breaches"] == 1
    assert summarize_column("breaches", lines, "--by", "node", "--sort", "node") == [0, 1]
    assert summarize_column("breach", lines, "--jobs", "--sort", "job") == [True, False]


def test_each_group_key_has_output_field():
    lines = [make_line(1), make_line(2, end_time="2027-02-01T00:00:00Z"), make_line(3, user="bob")]
    rows = summarize_rows(lines, "--by", "user", "--by", "month", "--sort", "user")
    assert [(row["user"], row["month"]) for row in rows] == [
        ("alice", "2027-01"),
        ("alice", "2027-02"),
        ("bob", "2027-01"),
    ]


def test_array_tasks_share_their_name():
    lines = [make_line(f"3[{task}]", job_name=f"sweep-{task}") for task in (1, 2)]
    assert summarize_column("key", lines, "--by", "name", "--name", "sweep") == ["sweep"]
    assert summarize_column("job_name", lines, "--jobs", "--name", "sweep-2") == ["sweep-2"]


def test_node_filter_selects_complete_jobs_and_matching_node_row():
    lines = make_multi_node_lines(1, [GIB, 2 * GIB])
    assert summarize_single_row(lines, "--node", "node02")["peak_rss_max_bytes"] == 3 * GIB
    assert summarize_column("key", lines, "--node", "node02", "--by", "node") == ["node02"]


def compute_reference_statistics(texts):
    """Computes the per-user statistics independently of pbsmem."""
    runs = defaultdict(dict)
    for text in texts:
        if text.endswith("}\n"):
            entry = json.loads(text)
            runs[entry["run_id"]][entry["node"]] = entry
    users = defaultdict(lambda: {"jobs": 0, "peaks": [], "unused": 0, "verdicts": Counter()})
    for nodes in runs.values():
        node_lines = sorted(nodes.values(), key=lambda node_line: node_line["role"])
        first_line, user = node_lines[0], users[node_lines[0]["user"]]
        peaks = [
            node_line["peak_rss_bytes"]
            for node_line in node_lines
            if node_line["peak_rss_bytes"] is not None
        ]
        user["jobs"] += 1
        user["verdicts"].update(filter(None, [first_line["verdict"]]))
        user["peaks"] += [sum(peaks)] if peaks else []
        is_complete = len(peaks) == first_line["node_count"] and not any(
            p["peak_is_lower_bound"] for p in node_lines
        )
        has_died = first_line["verdict"] in EXCEEDED_VERDICTS - {"used_too_much"}
        for name, size in first_line["request"].items():
            if is_complete and name in ("mem_bytes", "pmem_bytes") and size and not has_died:
                requested_bytes = size * (first_line["cores"] if name.startswith("p") else 1)
                user["unused"] += (
                    max(requested_bytes - sum(peaks), 0) * first_line["walltime_s"] / 3600 / GIB
                )
    return users


def test_output_is_independent_of_line_order_and_core_count(tmp_path):
    write_ledgers(tmp_path, 4000)
    texts = [text for file in tmp_path.iterdir() for text in file.read_text().splitlines(True)]
    output = run_summary(tmp_path, "--format", "json").stdout
    expected = compute_reference_statistics(texts)
    assert {actual["key"] for actual in json.loads(output)} == expected.keys()
    for actual in json.loads(output):
        user = expected[actual["key"]]
        peaks = sorted(user["peaks"]) or [None]
        assert actual["jobs"] == user["jobs"]
        assert Counter(actual["verdicts"]) == user["verdicts"]
        assert actual["peak_rss_p95_bytes"] == peaks[math.ceil(len(peaks) * 95 / 100) - 1]
        assert (actual["unused_gib_hours"] or 0) == pytest.approx(user["unused"], rel=1e-9)

    random.Random(1).shuffle(texts)
    one_core = [min(os.sched_getaffinity(0))]
    for set_affinity in (None, lambda: os.sched_setaffinity(0, one_core)):
        assert (
            run_summary("-", "--format=json", stdin="".join(texts), preexec_fn=set_affinity).stdout
            == output
        )
