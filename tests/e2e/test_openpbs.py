"""The same hooks under OpenPBS: as its classic scripts, and through the Python hook."""

import pytest
from harness.checks import GIB, MIB, assert_value_within_tolerance

pytestmark = pytest.mark.asan


@pytest.fixture(name="openpbs_cluster", params=["openpbs", "openpbs-python"])
def create_openpbs_cluster(request, make_cluster):
    return make_cluster(scheduler=request.param)


def test_record_contains_peak_and_job_attributes(openpbs_cluster):
    job = openpbs_cluster.run_job(
        "ulimit -v; workload hold 100 sleep 0.7",
        resources="select=1:ncpus=2:mem=200mb,pvmem=1gb",
        name="fit",
        queue="workq",
        umask="27",
    )
    record = job.record
    assert job.stdout.startswith("1048576\n")
    assert_value_within_tolerance(job.reported_peak_bytes, 100)
    expected = {
        "scheduler": "openpbs",
        "job_name": "fit",
        "queue": "workq",
        "account": None,
        "cores": 2,
    }
    assert {key: record[key] for key in expected} == expected
    assert (record["request"]["mem_bytes"], record["request"]["pvmem_bytes"]) == (200 * MIB, GIB)
    assert (job.workdir / f"{job.file_stem}.json").stat().st_mode & 0o777 == 0o640


def test_suggested_request_uses_select_syntax(openpbs_cluster):
    openpbs_cluster.write_config(policy="kill", ram_per_core="100mb", policy_grace="300ms")
    job = openpbs_cluster.run_job(
        "workload hold 150 sleep 60", resources="select=1:ncpus=1", mail="a@example.invalid"
    )
    assert job.record["verdict"] == "policy_killed"
    assert job.record["suggested_request"].startswith("select=1:ncpus=2")
    assert [mail["To"] for mail in openpbs_cluster.wait_for_all_mails()] == ["a@example.invalid"]


def test_join_eo_writes_report_to_stderr(openpbs_cluster):
    assert "Memory report" in openpbs_cluster.run_job("true", join="eo").stderr


@pytest.mark.parametrize(
    ("status", "verdict"), [("-27", "scheduler_killed"), ("-29", "failed_other")]
)
def test_exit_status_is_decoded_with_openpbs_table(make_cluster, status, verdict):
    job = make_cluster(scheduler="openpbs").submit_job(
        "workload hold 60 sleep 0.3", resources="select=1:ncpus=1:mem=70mb"
    )
    job.wait_for_script()
    assert job.run_epilogue(status=status).record["verdict"] == verdict


def test_subjob_reruns_get_distinct_run_ids(make_cluster):
    cluster = make_cluster(scheduler="openpbs")
    cluster.run_job("true", index=3).start_rerun().wait_for_completion()
    assert len({line["run_id"] for line in cluster.node.read_ledger()}) == 2
    assert len(list(cluster.workdir.glob("pbsmem-*-3*.json"))) == 2


@pytest.mark.parametrize("scheduler", ["openpbs", "openpbs-python"])
def test_only_python_hook_measures_sister_nodes(make_cluster, scheduler):
    job = make_cluster(nodes=2, scheduler=scheduler).run_job(
        "pbsdsh -h node2 $(which workload) hold 120 sleep 1.5 & workload hold 50 sleep 1; wait",
        resources="select=1:ncpus=2+1:ncpus=1,pvmem=1gb",
    )
    first, sister = job.record["nodes"]
    assert_value_within_tolerance(first["peak_rss_bytes"], 55)
    assert (first["cores"], sister["cores"]) == (2, 1)
    assert sister["heard"] == (scheduler == "openpbs-python")
    if sister["heard"]:
        assert_value_within_tolerance(sister["peak_rss_bytes"], 120)
