"""Delivery where the nodes share no file system with the submit host or with each other."""

import os
import time

import pytest
from harness.checks import assert_value_within_tolerance, wait_until


def replace_copy_command(cluster, body):
    command = cluster.root / "copy"
    command.write_text(f"#!/bin/sh\n{body}\n")
    command.chmod(0o755)
    cluster.append_mom_config(f"$rcpcmd {command}")


def find_spooled_record(cluster, job):
    (spooled_path,) = cluster.node.state_dir.glob(f"kept/61001/{job.file_stem}*.json")
    assert f"/var/spool/pbsmem/kept/61001/{spooled_path.name}" in job.stdout
    return spooled_path


def test_files_are_copied_with_rcpcmd_as_user(make_cluster):
    cluster = make_cluster(shared_home=False)
    logs = cluster.make_directory("my logs")
    job = cluster.run_job(
        "workload hold 50 sleep 0.5",
        output="my logs/",
        variables={"PBSMEM_REPORT_FILES": "json+csv"},
    )
    assert_value_within_tolerance(job.read_record(logs)["peak_rss_bytes"], 50)
    assert (logs / f"{job.file_stem}.csv").stat().st_uid == 61001
    assert {call.split()[0] for call in cluster.read_calls("rcp")} == {"alice"}
    assert not list(cluster.node.state_dir.glob("kept/*/*"))


def test_rerun_does_not_overwrite_remote_record(make_cluster):
    cluster = make_cluster(shared_home=False)
    job = cluster.run_job("true")
    first = job.record
    job.start_rerun().wait_for_completion()
    assert job.record == first
    assert len(list(job.workdir.glob("pbsmem-*.json"))) == 2


@pytest.mark.asan
def test_first_node_fetches_sister_reports(make_cluster):
    cluster = make_cluster(nodes=3, shared_home=False)
    task = "pbsdsh -h node$n $(which workload) hold $((n * 40)) sleep 1.5"
    job = cluster.run_job(f"for n in 2 3; do {task} & done; wait", resources="nodes=3")
    for node, expected_mib in zip(job.record["nodes"], (5, 80, 120), strict=True):
        assert_value_within_tolerance(node["peak_rss_bytes"], expected_mib)
    # A sister's hooks block its MOM, so they use no network.
    assert {tuple(call.split()[:2]) for call in cluster.read_calls("rcp")} == {("alice", "node1")}


@pytest.mark.parametrize("body", ["echo Permission denied >&2; exit 1", "exec sleep 600"])
def test_failed_or_blocked_copy_reports_spool_path(make_cluster, body):
    cluster = make_cluster(nodes=2, shared_home=False)
    replace_copy_command(cluster, body)
    job = cluster.run_job("workload hold 50 sleep 0.5", resources="nodes=2")
    assert "Memory report" in job.stdout
    spooled_path = find_spooled_record(cluster, job)
    show_result = cluster.node.run_command(
        cluster.prefix / "bin/pbsmem",
        "show",
        f"/var/spool/pbsmem/kept/61001/{spooled_path.name}",
        user="alice",
    )
    assert job.id in show_result.stdout
    assert_value_within_tolerance(job.read_ledger_line()["peak_rss_bytes"], 50)
    cluster.node.wait_for_process_exit("sleep")


def test_spooled_records_expire(make_cluster):
    cluster = make_cluster(shared_home=False, time_scale=0.01)
    replace_copy_command(cluster, "exit 1")
    old, recent = (find_spooled_record(cluster, cluster.run_job("true")) for _ in range(2))
    os.utime(old, (time.time() - 400 * 86400,) * 2)
    cluster.node.wait_for_process_exit("pbsmem-sampler")
    cluster.run_job("true")
    wait_until(lambda: not old.exists(), "the old record to expire", 20)
    assert recent.exists()
