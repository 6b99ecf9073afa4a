"""Without a cgroup, a peak that the processes' counters do not show is found or marked."""

import shlex

import pytest
from harness.checks import MIB, assert_value_within_tolerance
from workloads import UNMAPPED_MEMORY_WORKLOADS


def build_python_command(source):
    return shlex.join(["/usr/bin/python3", "-S", "-c", source])


def test_copy_on_write_growth_after_an_ineffective_scan_is_found(cluster):
    job = cluster.run_job("workload hold 400 fork 32 [ sleep 2 write 8 meet 32 sleep 5 ] wait")
    assert_value_within_tolerance(job.record["peak_rss_bytes"], 400 + 32 * 8)


def test_upper_bound_of_idle_forks_is_near_the_peak(cluster):
    record = cluster.run_job("workload hold 300 fork 32 [ sleep 2 ] wait").record
    assert_value_within_tolerance(record["peak_rss_bytes"], 300)
    assert record["peak_rss_upper_bytes"] < 1.25 * 300 * MIB


def test_total_peak_of_many_small_ranks_is_within_bounds(cluster):
    cluster.write_config(interval="2s")
    script = "workload fork 200 [ exec [ sleep 1.5 spike 2 0.4 sleep 0.6 ] ] wait"
    record = cluster.run_job(script).record
    assert record["peak_rss_upper_bytes"] >= 400 * MIB
    assert record["peak_rss_bytes"] >= 400 * MIB or record["peak_is_lower_bound"]


@pytest.mark.parametrize("name", UNMAPPED_MEMORY_WORKLOADS)
def test_unmapped_shared_memory_makes_the_peak_a_lower_bound(cluster, name):
    record = cluster.run_job(UNMAPPED_MEMORY_WORKLOADS[name].script).record
    assert record["peak_is_lower_bound"]
    assert record["peak_rss_upper_bytes"] is None


def test_page_tables_of_a_sparse_mapping_are_measured(cluster):
    source = (
        "import mmap, time; m = mmap.mmap(-1, 50 << 30, mmap.MAP_PRIVATE, mmap.PROT_READ);"
        "m.madvise(mmap.MADV_NOHUGEPAGE); m[:: 2 << 20]; time.sleep(0.5)"
    )
    assert_value_within_tolerance(
        cluster.run_job(build_python_command(source)).record["peak_page_table_bytes"], 100
    )
