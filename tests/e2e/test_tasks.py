"""Processes of a job that do not descend from its shell: TM tasks, and ranks that come by ssh."""

import shlex
import subprocess

import pytest
from harness.checks import GIB, MIB, assert_value_within_tolerance, build_limit_wait_command

pytestmark = pytest.mark.asan

PRINT_LIMIT = f"{build_limit_wait_command(GIB)}; ulimit -v"


def start_ssh_like_process(cluster, commands, user="alice", **environment):
    """Starts the workload as sshd does: in a new session, not descended from the MOM."""
    argv = cluster.node.build_command(
        "setsid", "-w", cluster.workload, *commands.split(), user=user
    )
    return subprocess.Popen(argv, env=environment)


@pytest.mark.tsan
def test_tm_tasks_on_first_node_are_measured(cluster_by_event_mode):
    task = "pbsdsh -h node1 $(which workload) hold 60 mark $PWD/$n await $PWD/go"
    job = cluster_by_event_mode.run_job(
        f"for n in 1 2; do {task} & done; workload await 1 await 2 sleep 1.5 mark go; wait",
        resources="nodes=1:ppn=2",
    )
    assert_value_within_tolerance(job.record["peak_rss_bytes"], 125)
    assert_value_within_tolerance(job.record["peak_process_vmem_bytes"], 60)


def test_tm_task_with_empty_environment_is_attributed_to_job(cluster_by_event_mode):
    job = cluster_by_event_mode.run_job(
        "pbsdsh -h node1 /usr/bin/env -i $(which workload) hold 80 sleep 2"
    )
    assert_value_within_tolerance(job.record["peak_rss_bytes"], 80)


def test_brief_tm_task_is_measured_or_marked_as_lower_bound(cluster_by_event_mode):
    job = cluster_by_event_mode.run_job("sleep 0.3; pbsdsh -h node1 $(which workload) hold 60")
    assert job.record["peak_is_lower_bound"] or job.record["peak_rss_bytes"] > 50 * MIB


def test_pvmem_limit_applies_to_tm_tasks(cluster_by_event_mode):
    cluster_by_event_mode.append_mom_config("$ignvmem true")
    task = f"pbsdsh -h node1 /bin/bash -c {shlex.quote(PRINT_LIMIT)}"
    job = cluster_by_event_mode.run_job(
        f"for n in 1 2 3 4; do {task} & done; wait", resources="pvmem=1gb"
    )
    assert job.stdout.split()[:4] == ["1048576"] * 4


def test_ssh_rank_requires_matching_user_and_job_id(cluster_by_event_mode):
    cluster = cluster_by_event_mode
    job = cluster.submit_job("workload await go", resources="nodes=1:ppn=2")
    await_command = f"await {job.workdir}/go"
    others = [
        start_ssh_like_process(cluster, f"hold 40 {await_command}"),
        start_ssh_like_process(cluster, f"hold 40 {await_command}", PBS_JOBID="1" + job.id),
        start_ssh_like_process(cluster, f"hold 40 {await_command}", user="bob", PBS_JOBID=job.id),
    ]
    assert (
        start_ssh_like_process(
            cluster, "fork 2 [ hold 50 meet 2 sleep 3 ] wait", PBS_JOBID=job.id
        ).wait()
        == 0
    )
    job.create_marker("go")
    assert_value_within_tolerance(job.wait_for_completion().record["peak_rss_bytes"], 100)
    assert [other.wait() for other in others] == [0, 0, 0]


def test_pvmem_limit_applies_to_ssh_rank(cluster_by_event_mode):
    job = cluster_by_event_mode.submit_job("workload await go", resources="nodes=1:ppn=2,pvmem=1gb")
    rank = cluster_by_event_mode.node.run_command(
        *("setsid", "-w", "bash", "-c", PRINT_LIMIT),
        user="alice",
        env={"PBS_JOBID": job.id},
    )
    assert rank.stdout == "1048576\n"


def test_sister_with_process_events_measures_short_task(cluster):
    job = cluster.prepare_job("", resources="pvmem=1gb")
    job.keys |= {"hosts": "other+node1", "exec_host": "other/0+node1/0", "request": "nodes=2"}
    job.sisters = [cluster.node]
    job.run_sister_prologues()
    with cluster.node.send_request(
        "spawn", job.id, str(cluster.workload), "spike", "100", "0.3"
    ) as task:
        assert task.read().endswith("exit 0\n")
    job.run_sister_epilogues()
    assert job.read_ledger_line()["role"] == "sister"
    assert_value_within_tolerance(job.read_ledger_line()["peak_rss_bytes"], 100)
