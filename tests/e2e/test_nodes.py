"""One report for a job over several nodes."""

import json

import pytest
from harness.checks import assert_value_within_tolerance, wait_until

pytestmark = pytest.mark.asan

TWO_NODE_SCRIPT = (
    "pbsdsh -h node2 $(which workload) hold 120 sleep 1.5 & workload hold 50 sleep 1; wait"
)


@pytest.fixture(name="two_node_cluster")
def create_two_node_cluster(make_cluster):
    return make_cluster(nodes=2)


def get_peaks_by_node(record):
    return {node["name"]: node["peak_rss_bytes"] for node in record["nodes"]}


def list_temporary_files(cluster):
    spooled_files = [
        path for node in cluster.nodes.values() for path in node.state_dir.glob("kept/*/*")
    ]
    return spooled_files + list((cluster.root / "home").rglob(".pbsmem*"))


@pytest.mark.tsan
def test_node_reports_are_merged_into_one_record(make_cluster):
    cluster = make_cluster(nodes=3)
    job = cluster.run_job(
        f"pbsdsh -h node3 $(which workload) hold 30 sleep 1.5 & {TWO_NODE_SCRIPT}",
        resources="nodes=1:ppn=1+1:ppn=3+1:ppn=2,pvmem=1gb",
    )
    record = job.record
    for name, expected_mib in {"node1": 55, "node2": 120, "node3": 30}.items():
        assert_value_within_tolerance(get_peaks_by_node(record)[name], expected_mib)
    assert record["peak_rss_bytes"] == sum(get_peaks_by_node(record).values())
    assert [node["cores"] for node in record["nodes"]] == [1, 3, 2]
    assert (record["node_count"], record["cores"]) == (3, 6)
    assert job.stdout.count("Memory report") == 1
    assert not list_temporary_files(cluster)
    for node in cluster.nodes.values():
        line = job.read_ledger_line(node)
        assert (line["run_id"], line["node"]) == (record["run_id"], node.name)
        assert line["peak_rss_bytes"] == get_peaks_by_node(record)[node.name]
        first = node is cluster.node
        assert line["role"] == ("first" if first else "sister")
        assert line["verdict"] == (record["verdict"] if first else None)
        assert line["exit_status"] == (0 if first else None)


def test_diagnosis_names_node_that_reached_limit(two_node_cluster):
    job = two_node_cluster.run_job(
        "pbsdsh -h node2 $(which workload) hold 150 sleep 1.5 hold 100 2>&1 || "
        "{ echo 'rank 1: Cannot allocate memory' >&2; exit 1; }",
        resources="nodes=2,pvmem=160mb",
    )
    assert job.record["verdict"] == "limit_hit"
    assert "node2" in " ".join(job.record["explanation"])


def test_rank_segfault_is_not_diagnosed_as_memory_failure(two_node_cluster):
    job = two_node_cluster.run_job(
        "pbsdsh -h node2 $(which workload) hold 20 sleep 1 raise 11; true", resources="nodes=2"
    )
    assert job.record["verdict"] == "failed_other"


def test_node_without_job_processes_produces_hint(two_node_cluster):
    job = two_node_cluster.run_job("workload hold 20 sleep 0.5", resources="nodes=2")
    assert "node2" in job.report
    assert "-x PBS_JOBID" in job.report


def test_missing_node_report_marks_peak_as_lower_bound(two_node_cluster):
    for hook in two_node_cluster.nodes["node2"].mom_priv.glob("*.parallel"):
        hook.unlink()
    job = two_node_cluster.run_job(TWO_NODE_SCRIPT, resources="nodes=2,pmem=16gb")
    record = job.record
    assert [node["heard"] for node in record["nodes"]] == [True, False]
    assert (get_peaks_by_node(record)["node2"], record["peak_is_lower_bound"]) == (None, True)
    assert record["suggested_request"] is None
    assert "node2" in job.report and "at least" in job.report.lower()


def test_node_report_of_previous_run_is_not_merged(two_node_cluster):
    unfinalized_job = two_node_cluster.run_job(
        TWO_NODE_SCRIPT, resources="nodes=2", keys={"skip": "epilogue"}
    )
    assert list_temporary_files(two_node_cluster)
    unfinalized_job.keys |= {
        "skip": "prologue.parallel+epilogue.parallel",
        "script": "workload sleep 0.3",
    }
    unfinalized_job.start_rerun().wait_for_completion()
    records = [
        json.loads(path.read_text()) for path in two_node_cluster.workdir.glob("pbsmem-*.json")
    ]
    (record,) = [record for record in records if record["exit_status"] == 0]
    assert get_peaks_by_node(record)["node2"] is None
    assert_value_within_tolerance(record["peak_rss_bytes"], 0)
    assert not list(two_node_cluster.workdir.glob(".pbsmem*"))


def test_corrupt_node_report_is_treated_as_missing(two_node_cluster):
    job = two_node_cluster.submit_job("true", resources="nodes=2")
    job.wait_for_script()
    job.run_sister_epilogues()
    (node_report,) = two_node_cluster.workdir.glob(".pbsmem*")
    node_report.write_text("[" * 100_000)
    assert [node["heard"] for node in job.run_epilogue().record["nodes"]] == [True, False]
    assert not list_temporary_files(two_node_cluster)


def test_dev_null_output_writes_no_node_report_to_home(two_node_cluster):
    job = two_node_cluster.run_job(TWO_NODE_SCRIPT, resources="nodes=2", output="/dev/null")
    paths = set((two_node_cluster.root / "home").rglob("*pbsmem*"))
    assert paths <= {two_node_cluster.home / ".local/state/pbsmem"}
    assert_value_within_tolerance(
        job.read_ledger_line(two_node_cluster.nodes["node2"])["peak_rss_bytes"], 120
    )


def test_policy_kill_on_sister_deletes_job_and_sends_one_mail(two_node_cluster):
    two_node_cluster.write_config(policy="kill", ram_per_core="100mb", policy_grace="300ms")
    job = two_node_cluster.run_job(
        "pbsdsh -h node2 $(which workload) hold 150 sleep 60; sleep 60", resources="nodes=2"
    )
    assert (job.status, job.record["verdict"]) == (271, "policy_killed")
    assert "node2" in job.report and "ppn=2" in job.report
    assert two_node_cluster.read_calls("qdel") == [f"alice {job.id}"]
    assert len(two_node_cluster.wait_for_all_mails()) == 1


def test_warnings_on_two_nodes_send_one_mail(two_node_cluster):
    two_node_cluster.write_config(policy="warn", ram_per_core="30mb", policy_grace="100ms")
    job = two_node_cluster.submit_job(
        "pbsdsh -h node2 $(which workload) hold 60 await $PWD/go & workload hold 60 await go; wait",
        resources="nodes=2",
    )
    for node in two_node_cluster.nodes.values():
        node.wait_for_syslog(job.id, "30 MiB")
    job.create_marker("go")
    assert job.wait_for_completion().status == 0
    wait_until(two_node_cluster.read_mails, "the mail")
    assert len(two_node_cluster.wait_for_all_mails()) == 1
