"""The peak is within 2% + 10 MiB of the true value under the hooks and under `pbsmem run`.

PBSMEM_EXACT_RUNS repeats each workload, and PBSMEM_EXACT_TREES sets the number of random trees.
"""

import json
import os

import pytest
from harness.checks import MIB, assert_value_within_tolerance
from trees import RandomProcessTree
from workloads import REGRESSION_WORKLOADS, build_standard_workloads

WORKLOADS = build_standard_workloads(400) | REGRESSION_WORKLOADS
RUN_COUNT = int(os.environ.get("PBSMEM_EXACT_RUNS", "1"))
SEEDS = range(int(os.environ.get("PBSMEM_EXACT_TREES", "4")))


@pytest.fixture(params=["hooks", "hooks-no-events", "unprivileged"])
def run_mode(request):
    return request.param


@pytest.fixture
def measure_script(run_mode, make_cluster):
    """A function that runs a shell script and returns its record."""
    cluster = make_cluster(events=run_mode != "hooks-no-events")

    def measure_with_run(script):
        directory = cluster.make_directory("run")
        argv = [cluster.prefix / "bin/pbsmem", "run", "--", "bash", "-c", script]
        path = f"PATH={cluster.root}/bin:/usr/bin:/bin"
        cluster.node.run_command("env", "-C", directory, path, *argv, user="alice")
        return json.loads(next(directory.glob("pbsmem-*.json")).read_text())

    def measure_with_hooks(script):
        job = cluster.run_job(script)
        assert job.status == 0, job.stderr
        return job.record

    return measure_with_run if run_mode == "unprivileged" else measure_with_hooks


def assert_bounds_contain_peak(record, expected_mib):
    """Asserts peak <= `expected_mib` <= upper bound, each within the tolerance."""
    tolerance = 0.02 * expected_mib + 10
    assert record["peak_rss_bytes"] / MIB <= expected_mib + tolerance
    if record["nodes"][0]["process_events"]:
        assert record["peak_rss_upper_bytes"] / MIB >= expected_mib - tolerance


def assert_peak_within_tolerance_or_lower_bound(record, expected_mib, sampled_mib):
    """A peak below the tolerance must be marked, and must include the `sampled_mib` of the rest."""
    peak_mib = record["peak_rss_bytes"] / MIB
    assert peak_mib > sampled_mib
    if peak_mib < 0.98 * expected_mib - 10:
        assert record["peak_is_lower_bound"]


@pytest.mark.parametrize("run_index", range(RUN_COUNT))
@pytest.mark.parametrize("name", WORKLOADS)
def test_workload_peak_is_within_tolerance(measure_script, run_mode, name, run_index):
    script, expected_mib = WORKLOADS[name].script, WORKLOADS[name].expected_mib
    record = measure_script(script)
    if WORKLOADS[name].has_upper_bound:
        assert_bounds_contain_peak(record, expected_mib)
    else:
        assert record["peak_rss_upper_bytes"] is None
    # With neither exit records nor wait4(), this child can start and exit between two samples.
    if (name, run_mode) == ("short-lived child", "hooks-no-events") and RUN_COUNT == 1:
        assert_peak_within_tolerance_or_lower_bound(record, expected_mib, sampled_mib=0)
    else:
        assert_value_within_tolerance(record["peak_rss_bytes"], expected_mib)


def test_mapped_file_is_separated_from_unreclaimable_memory(measure_script):
    record = measure_script("workload hold 50 shared 30 file data 300 sleep 0.5")
    assert_value_within_tolerance(record["peak_rss_bytes"], 380)
    assert_value_within_tolerance(record["peak_mapped_file_bytes"], 300)
    assert_value_within_tolerance(record["peak_held_bytes"], 80)


def test_virtual_size_peak_between_samples_is_measured(cluster):
    job = cluster.run_job("sleep 0.5; workload reserve 900; sleep 0.2")
    assert_value_within_tolerance(job.record["peak_process_vmem_bytes"], 900)


def test_unsampled_child_is_counted_or_marked_as_lower_bound(measure_script, run_mode):
    record = measure_script("workload hold 100 sleep 1 fork 1 [ exec [ hold 60 ] ] wait sleep 0.3")
    assert_bounds_contain_peak(record, 160)
    if run_mode == "hooks":
        assert_value_within_tolerance(record["peak_rss_bytes"], 160)
    else:
        assert_peak_within_tolerance_or_lower_bound(record, 160, sampled_mib=100)


def test_tmpfs_file_deleted_between_samples_makes_the_peak_a_lower_bound(measure_script):
    script = "sleep 0.55; head -c 40M /dev/zero >/dev/shm/brief; rm /dev/shm/brief"
    assert measure_script(script)["peak_is_lower_bound"]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_tree_peak_is_within_tolerance(measure_script, seed):
    tree = RandomProcessTree(seed, hold_s=0.3)
    record = measure_script(tree.script)
    assert_bounds_contain_peak(record, tree.expected_mib)
    assert_value_within_tolerance(record["peak_rss_bytes"], tree.expected_mib)


@pytest.mark.parametrize("seed", SEEDS)
def test_peak_of_tree_without_pauses_is_within_bounds(cluster, seed):
    tree = RandomProcessTree(1000 + seed, hold_s=0)
    assert_bounds_contain_peak(cluster.run_job(tree.script).record, tree.expected_mib)
