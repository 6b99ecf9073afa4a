"""The RAM-per-core policy kills the jobs that exceed their allowance, and no others."""

import os
import subprocess

import pytest
from harness.checks import MIB, assert_value_within_tolerance, wait_until
from harness.installation import SANITIZED

OVER_ALLOWANCE_SCRIPT = "workload hold 150 sleep 60"


def configure_policy(cluster, text="", **settings):
    defaults = {"policy": "kill", "ram_per_core": "100mb", "policy_grace": "300ms"}
    cluster.write_config(text, **defaults | settings)


def read_event_times(path, event):
    lines = map(str.split, path.read_text().splitlines())
    return [float(time) for text, time in lines if text == event]


@pytest.mark.asan
@pytest.mark.tsan
def test_job_over_allowance_is_killed_and_suggested_request_succeeds(cluster_by_event_mode):
    cluster = cluster_by_event_mode
    configure_policy(cluster, help_text="Large nodes are in queue big.")
    neighbour = cluster.submit_job("workload hold 60 await go")
    job = cluster.run_job("workload grow 150 30 0.05 sleep 60")
    assert job.status != 0
    assert job.record["verdict"] == job.read_ledger_line()["verdict"] == "policy_killed"
    breach = job.record["nodes"][0]["policy_breach"]
    assert breach["allowance_bytes"] == 100 * MIB < breach["used_bytes"] < 160 * MIB
    for text in ("ppn=2", "100 MiB", "Large nodes are in queue big."):
        assert text in job.report
    assert cluster.node.wait_for_syslog(job.id, "100 MiB")

    retry_job = cluster.run_job(
        "workload hold 150 sleep 1", resources=job.record["suggested_request"]
    )
    neighbour.create_marker("go")
    assert (retry_job.status, neighbour.wait_for_completion().status) == (0, 0)


def test_interactive_job_is_told_of_kill_and_report_location(cluster):
    configure_policy(cluster)
    script = f"trap '' TERM; {OVER_ALLOWANCE_SCRIPT}"
    job = cluster.run_job(script, interactive=True)
    assert "pbsmem: Killed by the site's memory policy" in job.stdout
    assert f"its report is in {job.workdir}/{job.file_stem}.txt" in job.stdout
    assert (job.workdir / f"{job.file_stem}.txt").exists()


def test_sigterm_follows_grace_period_and_sigkill_follows_5_s_later(cluster):
    configure_policy(cluster, policy_grace="1s")
    job = cluster.run_job(
        "trap '' TERM; workload daemon [ heartbeat escaped 60 ] "
        "hold 95 mark times hold 20 heartbeat times 60"
    )
    (last_compliant_s,) = read_event_times(job.workdir / "times", "mark")
    for name in ("times", "escaped"):
        term = read_event_times(job.workdir / name, "term")[0]
        assert term - last_compliant_s >= 1
        # The lower bound allows for a process that was slow to log SIGTERM.
        assert 3 < read_event_times(job.workdir / name, "alive")[-1] - term < 10
    cluster.node.wait_for_process_exit("workload")


def test_repeatedly_forking_job_is_killed(cluster):
    configure_policy(cluster)
    job = cluster.run_job(
        "trap '' TERM; workload ignore-term fork 3 [ keep-forking 200 0.01 ] hold 150 sleep 60"
    )
    assert job.record["verdict"] == "policy_killed"
    cluster.node.wait_for_process_exit("workload")


def test_sigkill_is_sent_after_sigterm_ends_job_script(cluster_by_event_mode):
    configure_policy(cluster_by_event_mode)
    job = cluster_by_event_mode.run_job(
        "workload daemon [ ignore-term hold 150 mark up keep-forking 200 0.2 ] await up sleep 60"
    )
    assert job.record["verdict"] == "policy_killed"
    cluster_by_event_mode.node.wait_for_process_exit("workload")
    assert cluster_by_event_mode.node.wait_for_syslog(job.id, "KILL")
    assert len(cluster_by_event_mode.node.read_ledger()) == 1
    wait_until(
        lambda: not list(cluster_by_event_mode.node.state_dir.glob("jobs/*")), "no checkpoint"
    )


def test_daemon_with_empty_environment_is_killed(cluster):
    configure_policy(cluster)
    job = cluster.run_job("env -i $(which workload) daemon [ hold 150 sleep 200 ]; sleep 60")
    assert job.record["verdict"] == "policy_killed"
    cluster.node.wait_for_process_exit("workload")


@pytest.mark.parametrize(
    "commands",
    [
        "fork 6 [ hold 25 sleep 60 ] wait",
        "hold 60 fork 2 [ write 60 sleep 60 ] wait",
        "shared 150 sleep 60",
        "main-exits [ hold 150 sleep 60 ]",
    ],
)
@pytest.mark.tsan
def test_all_unreclaimable_memory_counts_against_allowance(cluster, commands):
    configure_policy(cluster)
    assert cluster.run_job(f"workload {commands}").record["verdict"] == "policy_killed"


@pytest.mark.parametrize(
    "commands",
    [
        "hold 80 fork 8 [ read churn 1.2 0.05 ] wait",
        "shared 80 fork 4 [ read sleep 1.2 ] wait",
        "file data 200 sleep 1.2",
        "reserve 4096 sleep 1.2",
        "hold 80 vfork 1.2 [ ] wait",
        "hold 80 threads 8 [ sleep 1.2 ] join",
    ],
)
def test_shared_and_reclaimable_memory_causes_no_kill(cluster, commands):
    configure_policy(cluster, policy_grace="100ms")
    job = cluster.run_job(f"workload {commands}")
    assert (job.status, job.record["nodes"][0]["policy_breach"]) == (0, None)
    assert not cluster.read_mails()


def test_spike_shorter_than_grace_period_causes_no_kill(cluster):
    configure_policy(cluster, policy_grace="4s")
    job = cluster.run_job("workload spike 150 0.3 sleep 4 spike 150 0.3")
    assert job.status == 0
    assert_value_within_tolerance(job.record["peak_rss_bytes"], 150)


@pytest.mark.parametrize(
    ("resources", "basis", "allowance_mib"),
    [
        ("nodes=1:ppn=3", "cores", 120),
        ("procs=2", "cores", 80),
        ("nodes=1,ncpus=2", "cores", 80),
        ("nodes=1:ppn=8,mem=90mb", "request", 90),
        ("nodes=1:ppn=2,pmem=30mb", "request", 60),
        ("nodes=1:ppn=2", "request", 80),
    ],
)
def test_allowance_follows_request_and_policy_basis(cluster, resources, basis, allowance_mib):
    configure_policy(cluster, ram_per_core="40mb", policy_basis=basis)
    job = cluster.run_job("workload shared 150 sleep 60", resources=resources)
    assert job.record["nodes"][0]["policy_breach"]["allowance_bytes"] == allowance_mib * MIB


def test_queue_and_user_sections_override_policy(cluster):
    configure_policy(cluster, "[queue.big]\nram_per_core = 200mb\n[user.bob]\npolicy = off\n")
    exempt_script = "workload hold 120 await go"
    jobs = [
        cluster.submit_job(exempt_script, queue="big"),
        cluster.submit_job(exempt_script, user="bob"),
    ]
    assert cluster.run_job(OVER_ALLOWANCE_SCRIPT).record["verdict"] == "policy_killed"
    for job in jobs:
        job.create_marker("go")
        assert job.wait_for_completion().status == 0


def test_unknown_core_count_disables_kill(cluster):
    configure_policy(cluster)
    keys = {"exec_host": "", "request": "", "node_file": "0"}
    assert cluster.run_job("workload hold 150 sleep 1.5", keys=keys).status == 0


def test_default_config_kills_no_job(cluster):
    job = cluster.run_job("workload shared 150 sleep 1", resources="mem=50mb")
    assert (job.status, job.record["verdict"]) == (0, "used_too_much")


@pytest.mark.asan
@pytest.mark.tsan
def test_warn_policy_warns_once_without_killing(cluster):
    configure_policy(cluster, policy="warn")
    job = cluster.submit_job("workload hold 150 await go free sleep 0.5 hold 150 sleep 1")
    wait_until(lambda: job.read_logs() or job.stderr, "the warning")
    job.create_marker("go")
    assert job.wait_for_completion().status == 0
    (line,) = job.stderr.splitlines()
    assert "pbsmem" in line and "100 MiB" in line
    assert job.record["nodes"][0]["policy_breach"]["killed"] is False
    assert len(cluster.wait_for_all_mails()) == 1
    assert cluster.node.wait_for_syslog(job.id, "100 MiB")


@pytest.mark.asan
def test_policy_mail_is_sent_to_owner_with_explanation(cluster):
    configure_policy(cluster, help_text="Large nodes are in queue big.")
    job = cluster.run_job(OVER_ALLOWANCE_SCRIPT, name="x\nBcc: eve@head")
    (mail,) = cluster.wait_for_all_mails()
    assert (mail["To"], mail["Bcc"]) == ("alice@head", None)
    assert job.id in mail["Subject"]
    for text in ("ppn=2", "100 MiB", "Large nodes are in queue big."):
        assert text in " ".join(mail.get_content().split())


@pytest.mark.asan
def test_policy_mail_uses_only_valid_mail_users(cluster):
    configure_policy(cluster)
    cluster.run_job(OVER_ALLOWANCE_SCRIPT, mail="a@example.invalid,-oQ/tmp,|cat,b@example.invalid")
    (mail,) = cluster.wait_for_all_mails()
    assert mail["To"] == "a@example.invalid, b@example.invalid"
    assert "-oQ" not in mail["X-Arguments"]


def test_mail_rate_limit_is_per_user(cluster):
    configure_policy(cluster, ram_per_core="8mb", policy_grace="100ms")
    script = "workload hold 12 sleep 60"
    jobs = [cluster.submit_job(script, index=index) for index in range(20)]
    assert {job.wait_for_completion().record["verdict"] for job in jobs} == {"policy_killed"}
    cluster.run_job(script, user="bob")
    wait_until(lambda: "bob@head" in [mail["To"] for mail in cluster.read_mails()], "bob's mail")
    assert 2 <= len(cluster.wait_for_all_mails()) <= 6


@pytest.mark.parametrize("body", ["exit 75", "exec sleep 600"])
def test_failing_or_blocked_mailer_does_not_delay_hooks(cluster, body):
    mailer = cluster.root / "mailer"
    mailer.write_text(
        f"#!/bin/sh\ncat /proc/self/oom_score_adj >{cluster.root}/calls/oom\n{body}\n"
    )
    mailer.chmod(0o755)
    configure_policy(cluster, mail_command=str(mailer))
    for _ in range(2):
        assert cluster.run_job(OVER_ALLOWANCE_SCRIPT).record["verdict"] == "policy_killed"
    assert max(run.seconds for run in cluster.node.read_hook_runs()) < 5
    # A unit test covers the timeout of a blocked mailer.
    assert "sleep" in body or cluster.node.wait_for_syslog(str(mailer))
    assert int(wait_until(lambda: cluster.read_calls("oom"), "the mailer")[0]) >= 0


@pytest.mark.parametrize(("policy", "scheduler"), [("warn", "torque"), ("kill", "openpbs")])
def test_mailer_inherits_no_user_directory(make_cluster, policy, scheduler):
    # With $tmpdir, Torque gives hooks the job's own. OpenPBS runs an epilogue in the user's home.
    cluster = make_cluster(scheduler=scheduler, environment={"TMPDIR": "/var/spool/job"})
    mailer = cluster.root / "mailer"
    mailer.write_text(
        f'#!/bin/sh\necho "${{TMPDIR-none}} $PWD" >{cluster.root}/calls/directories\n'
    )
    mailer.chmod(0o755)
    configure_policy(cluster, policy=policy, mail_command=str(mailer))
    job = cluster.submit_job("workload hold 150 await go")
    if policy == "kill":
        job.wait_for_completion()
    assert wait_until(lambda: cluster.read_calls("directories"), "the mailer") == ["none /"]


def test_blocked_helper_task_times_out(make_cluster):
    cluster = make_cluster(nodes=2, time_scale=0.005)
    configure_policy(cluster)
    sister = cluster.nodes["node2"]
    task = f"{cluster.workload} mark up await go hold 150 sleep 60"
    job = cluster.submit_job(
        f"pbsdsh -h node2 /bin/sh -c 'cd {cluster.workdir}; {task}'", resources="nodes=2"
    )
    job.wait_for_marker("up")
    sister.resolve_path("/etc/group").unlink()
    os.mkfifo(sister.resolve_path("/etc/group"))
    job.create_marker("go")
    assert sister.wait_for_syslog(job.id, "TERM")
    sister.wait_for_process_exit("pbsmem-helper")


FAILING_FORK_SOURCE = """
#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>
pid_t fork(void) {
  if (access("/etc/no-fork", F_OK) != 0) return syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
  errno = EAGAIN;
  return -1;
}
"""


@pytest.mark.skipif(SANITIZED, reason="ASan must be the first library loaded")
def test_policy_is_enforced_when_fork_fails(cluster):
    node, shim = cluster.node, cluster.root / "no-fork.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", shim], input=FAILING_FORK_SOURCE, text=True
    )
    node.resolve_path("/etc/ld.so.preload").write_text(f"{shim}\n")
    configure_policy(cluster, "[user.bob]\npolicy = warn\n")
    jobs = [
        cluster.submit_job("exec workload await go hold 150 sleep 60", user=user)
        for user in ("bob", "alice")
    ]
    node.resolve_path("/etc/ld.so.preload").unlink()
    node.resolve_path("/etc/no-fork").touch()
    for job, decision in zip(jobs, ("warned", "sent TERM"), strict=True):
        job.create_marker("go")
        assert node.wait_for_syslog(job.id, decision)


def test_audit_records_breach_without_notification(cluster):
    configure_policy(cluster, policy="audit")
    job = cluster.submit_job("workload hold 150 await go")
    cluster.node.wait_for_syslog(job.id, "audit")
    job.create_marker("go")
    assert job.wait_for_completion().status == 0
    breach = job.read_ledger_line()["policy_breach"]
    assert (breach["audit"], breach["killed"]) == (True, False)
    assert (job.stderr, cluster.read_mails()) == ("", [])
    assert "policy" not in job.stdout
