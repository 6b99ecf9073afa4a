"""One request that fits all the jobs of a group."""

import pytest
from ledgers import make_line, make_multi_node_lines, summarize_single_row
from summary_data import GIB, MIB

LARGE_REQUEST = {"mem_bytes": 32 * GIB}
PVMEM = {"pvmem_bytes": 8 * GIB}
SELECT = {"mem_bytes": 64 * GIB, "select": "2:ncpus=1:mem=32gb:ngpus=1"}
PEAK_COMPONENTS = dict(peak_held_bytes=None, peak_swap_bytes=0, peak_mapped_file_bytes=0)
FAILED = dict(verdict="failed_other", exit_status=1)


def make_memory_failure_fields(advice, verdict="limit_hit"):
    return dict(verdict=verdict, exit_status=1, suggested_request=advice)


def make_successful_lines(count, request_fields):
    return [make_line(f"9[{task}]", GIB, request_fields=request_fields) for task in range(count)]


def make_pvmem_line(day, pvmem_mib, peak_mib, **fields):
    request = {"pvmem_bytes": pvmem_mib * MIB}
    end_time = f"2027-01-{day:02}T12:00:00Z"
    return make_line(day, peak_mib * MIB, request_fields=request, end_time=end_time, **fields)


CASES = {
    "the largest, with headroom": (
        [
            make_line(1, GIB, request_fields=LARGE_REQUEST),
            make_line(2, 5 * GIB, request_fields=LARGE_REQUEST),
        ],
        "mem=6gb",
    ),
    "a request that was enough stays": (
        [make_line(1, 31 * GIB, request_fields=LARGE_REQUEST)],
        "mem=32gb",
    ),
    "none was made": ([make_line(1, 5 * GIB, request_fields={})], "mem=6gb"),
    "pvmem is virtual": (
        [make_line(1, GIB, request_fields=PVMEM, peak_process_vmem_bytes=4 * GIB)],
        "pvmem=5gb",
    ),
    "no value, no change": (
        [make_line(1, GIB, request_fields=PVMEM, peak_process_vmem_bytes=None)],
        "pvmem=8gb",
    ),
    "mem caps data": (
        [make_line(1, GIB, request_fields=LARGE_REQUEST, peak_process_data_bytes=10 * GIB)],
        "mem=12gb",
    ),
    "mapped files never raise": (
        [make_line(1, GIB, peak_rss_bytes=90 * GIB, peak_process_rss_bytes=90 * GIB)],
        "mem=4gb",
    ),
    "mapped files, with no held value": (
        [
            make_line(
                1,
                GIB,
                **PEAK_COMPONENTS | dict(peak_rss_bytes=10 * GIB, peak_mapped_file_bytes=9 * GIB),
            )
        ],
        "mem=4gb",
    ),
    "swap, with no held value": (
        [
            make_line(
                1,
                GIB,
                request_fields=LARGE_REQUEST,
                **PEAK_COMPONENTS | dict(peak_swap_bytes=4 * GIB),
            )
        ],
        "mem=6gb",
    ),
    "the worst node": (
        make_multi_node_lines(1, [GIB, 5 * GIB], request_fields=LARGE_REQUEST),
        "mem=12gb",
    ),
    "consistent": (
        [
            make_line(
                1,
                5 * GIB,
                request_fields=LARGE_REQUEST | {"pvmem_bytes": 32 * GIB},
                peak_process_vmem_bytes=GIB,
            )
        ],
        "mem=6gb,pvmem=6gb",
    ),
    "a memory failure overrides any peak": (
        [
            *make_successful_lines(9, PVMEM),
            make_line(1, GIB, request_fields=PVMEM, **make_memory_failure_fields("pvmem=16gb")),
        ],
        "pvmem=16gb",
    ),
    "a memory failure without advice": (
        [
            *make_successful_lines(9, LARGE_REQUEST),
            make_line(1, request_fields=LARGE_REQUEST, **make_memory_failure_fields(None)),
        ],
        None,
    ),
    "advice that cannot be read": (
        [make_line(1, request_fields=LARGE_REQUEST, **make_memory_failure_fields("mem=lots"))],
        None,
    ),
    "more cores": (
        [
            make_line(1),
            make_line(2, 3 * GIB, **make_memory_failure_fields("nodes=1:ppn=2", "policy_killed")),
        ],
        "nodes=1:ppn=2,mem=4gb",
    ),
    "many failed": (
        [
            *make_successful_lines(3, LARGE_REQUEST),
            make_line(1, request_fields=LARGE_REQUEST, **FAILED),
        ],
        "mem=32gb",
    ),
    "few failed": (
        [
            *make_successful_lines(4, LARGE_REQUEST),
            make_line(1, 5 * GIB, request_fields=LARGE_REQUEST, **FAILED),
        ],
        "mem=6gb",
    ),
    "a node's line is missing": (
        make_multi_node_lines(1, [GIB, GIB], request_fields=LARGE_REQUEST)[:1],
        "mem=32gb",
    ),
    "select": (
        make_multi_node_lines(1, [GIB, 5 * GIB], request_fields=SELECT, scheduler="openpbs"),
        "select=2:ncpus=1:mem=6gb:ngpus=1",
    ),
    "select, advised": (
        make_multi_node_lines(
            1,
            [GIB, GIB],
            request_fields=SELECT,
            scheduler="openpbs",
            **make_memory_failure_fields("select=2:ncpus=4:mem=40gb"),
        ),
        "select=2:ncpus=4:mem=40gb",
    ),
    "select, with fewer nodes": (
        [
            *make_multi_node_lines(1, [GIB, GIB], request_fields=SELECT, scheduler="openpbs"),
            make_line(
                2,
                5 * GIB,
                request_fields={"mem_bytes": 32 * GIB, "select": "1:ncpus=1:mem=32gb"},
                scheduler="openpbs",
            ),
        ],
        "select=2:ncpus=1:mem=6gb:ngpus=1",
    ),
    "failures, then a success": (
        [
            make_pvmem_line(1, 450, 400, **make_memory_failure_fields("pvmem=900mb")),
            make_pvmem_line(2, 900, 800, **make_memory_failure_fields("pvmem=1800mb")),
            make_pvmem_line(3, 1800, 1000, **FAILED),
            make_pvmem_line(4, 1800, 1000),
        ],
        "pvmem=1200mb",
    ),
    "a failure, then a success on a smaller input": (
        [
            make_pvmem_line(1, 900, 800, **make_memory_failure_fields("pvmem=1800mb")),
            make_pvmem_line(2, 1800, 100),
        ],
        "pvmem=1800mb",
    ),
    "a success, then a failure": (
        [
            make_pvmem_line(1, 1800, 1000),
            make_pvmem_line(2, 900, 800, **make_memory_failure_fields("pvmem=1800mb")),
        ],
        "pvmem=1800mb",
    ),
    "a refusal that the job survived": (
        [
            *make_successful_lines(9, PVMEM),
            make_line(1, request_fields=PVMEM, notes=[{"code": "allocation_refused"}]),
        ],
        "pvmem=8gb",
    ),
    "never below the report's advice": (
        [
            make_line(
                1,
                request_fields=LARGE_REQUEST,
                verdict="asked_too_much",
                suggested_request="mem=3gb",
            )
        ],
        "mem=3gb",
    ),
    "several users": ([make_line(1), make_line(2, user="bob")], None),
    "-L takes no -l": ([make_line(1, request_fields=LARGE_REQUEST | {"tasks": 1})], None),
}


@pytest.mark.parametrize("case", CASES)
def test_suggested_request_matches_expected(case):
    lines, expected = CASES[case]
    assert summarize_single_row(lines, "--by", "name")["suggested_request"] == expected


def test_suggested_queue_default_ignores_outliers():
    lines = [make_line(job, 5 * GIB if job else 100 * GIB, request_fields={}) for job in range(20)]
    actual = summarize_single_row(lines, "--by", "queue")
    assert (actual["suggested_default"], actual["suggested_request"]) == ("pvmem=6gb", None)
    assert summarize_single_row(lines[1:], "--by", "queue")["suggested_default"] is None


def test_user_row_has_no_suggested_request():
    assert summarize_single_row([make_line(1)])["suggested_request"] is None


def test_non_array_job_uses_recommendation_from_report():
    line = make_line(1, **make_memory_failure_fields("mem=8gb"))
    assert summarize_single_row([line], "--by", "array")["suggested_request"] == "mem=8gb"
    assert summarize_single_row([make_line(1)], "--by", "array")["suggested_request"] is None


@pytest.mark.parametrize(
    ("scheduler", "expected"), [("torque", "-t 2,9-11"), ("openpbs", "-J 2-3:2; -J 9-11")]
)
def test_failed_tasks_are_formatted_as_qsub_range(scheduler, expected):
    died = make_memory_failure_fields("mem=8gb")
    lines = [make_line(f"3[{task}]", scheduler=scheduler, **died) for task in (2, 5, 9, 10, 11)]
    rerun = dict(run_id="3[5].head+2", end_time="2027-01-05T00:00:00Z", scheduler=scheduler)
    lines += [make_line("3[5]", **rerun), make_line("3[3]", scheduler=scheduler, **FAILED)]
    assert summarize_single_row(lines, "--by", "array")["died_tasks"] == expected
