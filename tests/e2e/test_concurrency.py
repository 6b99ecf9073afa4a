"""Many concurrent jobs, and many sequential jobs."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.checks import wait_until
from harness.installation import SANITIZED

SOAK_JOB_COUNT = int(os.environ.get("PBSMEM_SOAK_JOBS", "100"))


@pytest.mark.asan
@pytest.mark.tsan
def test_concurrent_prologues_start_one_sampler(cluster):
    node = cluster.node
    job_count = 40 if SANITIZED else 200
    jobs = [
        cluster.prepare_job("exec sleep 600", keys={"shell": "/bin/sh"}) for _ in range(job_count)
    ]
    for job in jobs:
        job.send_start_request(overlap="1")
    wait_until(lambda: len(node.read_hook_runs()) == job_count, "the prologues")
    wait_until(
        lambda: len(list(node.state_dir.glob("jobs/[!.]*"))) == job_count, "every job's state"
    )
    wait_until(
        lambda: set(node.list_pids("pbsmem-sampler")) == set(node.get_sampler_pids()),
        "a single sampler",
        20,
    )
    for job in jobs[:: job_count // 5]:
        job.delete_job()
        assert job.wait_for_completion().record["peak_rss_bytes"] > 0


@pytest.mark.asan
@pytest.mark.tsan
def test_soak_writes_one_ledger_line_per_job_without_leaks(make_cluster):
    cluster = make_cluster(time_scale=0.02)
    node = cluster.node
    long_running_job = cluster.submit_job("workload await go", output="/dev/null")

    def run_jobs(job_count):
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(lambda _: cluster.run_job("true").id, range(job_count)))

    ids = run_jobs(8)
    sampler = node.get_sampler_pids()
    descriptor_count = len(node.list_open_files(sampler[1]))
    ids += run_jobs(SOAK_JOB_COUNT - len(ids))
    assert node.get_sampler_pids() == sampler
    wait_until(
        lambda: len(node.list_open_files(sampler[1])) <= descriptor_count,
        "descriptors to close",
        20,
    )
    long_running_job.create_marker("go")
    long_running_job.wait_for_completion()

    assert sorted(line["job_id"] for line in node.read_ledger()) == sorted(
        [long_running_job.id, *ids]
    )
    assert len(list(cluster.workdir.glob("*pbsmem-*"))) == SOAK_JOB_COUNT
    wait_until(lambda: node.list_workload_pids() == {node.get_mom_pid()}, "all processes to exit")
    files = [path for path in node.state_dir.rglob("*") if not path.is_dir()]
    assert [path for path in files if path.suffix != ".jsonl" and path.stat().st_size > 0] == []
    assert len(files) <= 3
