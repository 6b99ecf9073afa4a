"""Running jobs are visible to their user and to root, and raise alerts."""

import json
import shlex
import subprocess

import pytest
from harness.checks import MIB, assert_value_within_tolerance, wait_until
from harness.node import USER_IDS

# Usage: SOCKET. Holds 1,000 silent connections, and then floods the socket until stdin closes.
FLOOD_SCRIPT = """
import contextlib, resource, select, socket, sys, time

def connect_socket():
    client = socket.socket(socket.AF_UNIX)
    client.connect(sys.argv[1])
    return client

resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
silent_clients = [connect_socket() for _ in range(1000)]
print("connected", flush=True)
while not select.select([sys.stdin], [], [], 0)[0]:
    for request in (b"status", b"record 1.head", b"\\xff unknown", b"x" * 100_000):
        with contextlib.suppress(OSError), connect_socket() as client:
            client.sendall(request)
            client.shutdown(socket.SHUT_WR)
            client.recv(100)
"""
# Usage: SOCKET. Prints the size of the reply to a status query.
QUERY_SCRIPT = """
import contextlib, socket, sys
reply = b""
with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as client:
    client.connect(sys.argv[1])
    client.sendall(b"status")
    client.shutdown(socket.SHUT_WR)
    reply = client.recv(100)
print(len(reply))
"""
ALICE_SOCKET = f"/var/spool/pbsmem/query/{USER_IDS['alice']}"


def run_pbsmem(cluster, *arguments, user, check=True):
    return cluster.node.run_command(
        cluster.prefix / "bin/pbsmem", *arguments, user=user, check=check, cwd="/"
    )


def list_running_jobs(cluster, user):
    jobs = json.loads(run_pbsmem(cluster, "top", "--format", "json", user=user).stdout)
    return {job["job_id"]: job for job in jobs}


def wait_for_job_status(cluster, job, user, min_mib):
    def find_status():
        status = list_running_jobs(cluster, user).get(job.id)
        return status if status and (status["rss_bytes"] or 0) >= min_mib * MIB else None

    return wait_until(find_status, f"job {job.id} in top")


@pytest.mark.asan
def test_top_and_show_list_only_jobs_of_caller(cluster):
    job = cluster.submit_job("workload hold 100 await go", resources="mem=200mb")
    other_job = cluster.submit_job("workload hold 20 await go", user="bob")
    status = wait_for_job_status(cluster, job, "alice", 100)
    wait_for_job_status(cluster, other_job, "bob", 20)
    assert_value_within_tolerance(status["peak_rss_bytes"], 100)
    assert (status["user"], status["node"], status["command"]) == ("alice", "node1", "workload")
    assert 0.5 <= status["limit_used_share"] < 0.6
    assert set(list_running_jobs(cluster, "alice")) == {job.id}
    assert set(list_running_jobs(cluster, "root")) == {job.id, other_job.id}
    assert "workload" in run_pbsmem(cluster, "top", user="alice").stdout

    record = json.loads(run_pbsmem(cluster, "show", job.id, "-f", "json", user="alice").stdout)
    assert_value_within_tolerance(record["peak_rss_bytes"], 100)
    assert (record["exit_status"], record["suggested_request"]) == (None, None)
    for name in ("text", "html"):
        assert (
            "Still running" in run_pbsmem(cluster, "show", job.id, "-f", name, user="alice").stdout
        )
    assert run_pbsmem(cluster, "show", job.id, user="bob", check=False).returncode == 2
    assert not list(job.workdir.iterdir())

    # The socket's mode is not the only check.
    cluster.node.run_command("chmod", "666", ALICE_SOCKET, user="alice")
    for user, has_reply in (("alice", True), ("bob", False)):
        result = cluster.node.run_command("python3", "-c", QUERY_SCRIPT, ALICE_SOCKET, user=user)
        assert (int(result.stdout) > 0) == has_reply

    job.create_marker("go")
    job.wait_for_completion()
    assert list_running_jobs(cluster, "alice") == {}


def test_login_node_queries_each_node_of_running_jobs(make_cluster, tmp_path):
    cluster = make_cluster(nodes=2)
    task = f"{cluster.workload} hold 60 mark {cluster.workdir}/up await {cluster.workdir}/go"
    job = cluster.submit_job(
        f"pbsdsh -h node2 {task} & workload hold 40 await go", resources="nodes=2"
    )
    job.wait_for_marker("up")
    ssh_cases = "".join(
        f'{name}) echo banner; exec {shlex.join(node.build_command("sh", "-c"))} "$4";;\n'
        for name, node in cluster.nodes.items()
    )
    for name, script in {
        "ssh": f"case $3 in\n{ssh_cases}esac\necho 'No route to host' >&2; exit 255",
        "qstat": f"echo '{job.id} alice batch x 1 2 2 -- -- R 00:00:01 node1/0+node2/0+dead/0'",
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    def run_on_login_node(*arguments):
        result = subprocess.run(
            [cluster.prefix / "bin/pbsmem", *arguments, "--format", "json"],
            env=cluster.node.environment | {"PATH": f"{tmp_path}:/usr/bin:/bin"},
            capture_output=True,
            text=True,
            check=True,
        )
        return json.loads(result.stdout), result.stderr

    def has_both_peaks():
        jobs, _ = run_on_login_node("top")
        return [(job["peak_rss_bytes"] or 0) // (20 * MIB) for job in jobs] == [2, 3]

    wait_until(has_both_peaks, "both nodes in top")
    jobs, errors = run_on_login_node("top", "--nodes", "dead,node2")
    assert [job["node"] for job in jobs] == ["node2"]
    assert errors == "pbsmem: dead did not answer: No route to host\n"
    record, _ = run_on_login_node("show", job.id)
    assert [node["heard"] for node in record["nodes"]] == [True, True]
    assert_value_within_tolerance(record["peak_rss_bytes"], 100)


@pytest.mark.tsan
def test_query_flood_affects_neither_measurement_nor_policy(cluster):
    cluster.write_config(policy="kill", ram_per_core="200mb", policy_grace="1s")
    job = cluster.submit_job("workload hold 20 await go spike 120 0.5")
    wait_for_job_status(cluster, job, "alice", 20)
    command = cluster.node.build_command("python3", "-c", FLOOD_SCRIPT, ALICE_SOCKET, user="alice")
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=cluster.node.environment
    ) as flood:
        assert flood.stdout.readline() == b"connected\n"
        assert set(list_running_jobs(cluster, "alice")) == {job.id}
        killed_job = cluster.run_job("workload hold 250 sleep 60", user="bob")
        job.create_marker("go")
        job.wait_for_completion()
        assert len(cluster.node.list_open_files(cluster.node.get_sampler_pids()[1])) < 100
        assert flood.poll() is None
    assert_value_within_tolerance(job.record["peak_rss_bytes"], 140)
    assert job.record["nodes"][0]["gaps"] == []
    (node,) = killed_job.record["nodes"]
    timeline = zip(node["timeline"]["elapsed_s"], node["timeline"]["rss_bytes"], strict=True)
    breach_start_s = min(elapsed_s for elapsed_s, rss_bytes in timeline if rss_bytes > 200 * MIB)
    assert node["policy_breach"]["killed"]
    assert node["policy_breach"]["at_s"] - breach_start_s < 2


@pytest.mark.parametrize("mode", ["log", "mail"])
def test_job_near_limit_triggers_one_alert(cluster, mode):
    cluster.write_config()
    script = "workload hold 93 await go sleep 1.2"
    default_job = cluster.submit_job(script, resources="mem=100mb")
    job = cluster.submit_job(script, resources="mem=100mb", variables={"PBSMEM_ALERT": mode})
    cluster.node.wait_for_syslog(job.id, "alert")
    job.create_marker("go")
    job.wait_for_completion()
    assert default_job.wait_for_completion().stderr == ""
    if mode == "mail":
        (mail,) = cluster.wait_for_all_mails()
        assert (mail["To"], job.stderr) == ("alice@head", "")
    text = mail.get_content() if mode == "mail" else job.stderr
    assert text.count(f"Job {job.id} is at 9") == 1


def test_alert_from_sisters_is_sent_once(make_cluster):
    cluster = make_cluster(nodes=3)
    # A sister has no log, so it mails.
    cluster.write_config(alert="log")
    task = f"{cluster.workload} hold 93 await {cluster.workdir}/go"
    job = cluster.submit_job(
        f"pbsdsh -h node2 {task} & pbsdsh -h node3 {task} & workload await go sleep 1.5",
        resources="nodes=3,mem=300mb",
    )
    wait_until(cluster.read_mails, "the alert")
    job.create_marker("go")
    job.wait_for_completion()
    assert len(cluster.wait_for_all_mails()) == 1
