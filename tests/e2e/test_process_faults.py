"""The sampler, a hook, the MOM or the node fails. The job runs and no record is lost.

The cluster fixture asserts that every hook that was not killed exited 0 within its time limit.
"""

import contextlib
import functools
import os
import re
import shutil
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.checks import MIB, assert_value_within_tolerance, wait_until
from harness.installation import SANITIZED

PEAK_THEN_WAIT = "workload hold 150 sleep 0.5 free hold 30 mark after-peak await go"
SECOND_PEAK = "hold 190 await end"


@pytest.fixture(name="fast_timeout_cluster")
def create_fast_timeout_cluster(make_cluster):
    """Timeouts: 1.2 s to idle exit, 2 s to worker restart, 6 s to orphan finalization."""
    return make_cluster(time_scale=0.02)


def wait_for_checkpointed_peak(state_directory, job, minimum_mib):
    def has_peak():
        text = b"".join(path.read_bytes() for path in state_directory.glob(f"jobs/{job.id}+*"))
        peaks = re.findall(rb'"peak_rss_bytes":(\d+)', text)
        return any(int(peak) >= minimum_mib * MIB for peak in peaks)

    wait_until(has_peak, f"a checkpoint with a peak of {minimum_mib} MiB")


def submit_job_with_checkpointed_peak(cluster, extra_commands=""):
    """Returns a running job that has freed its peak of 150 MiB, once that is checkpointed."""
    job = cluster.submit_job(f"{PEAK_THEN_WAIT} {extra_commands}")
    job.wait_for_marker("after-peak")
    wait_for_checkpointed_peak(cluster.node.state_dir, job, 140)
    return job


def finish_job(job):
    job.create_marker("go")
    assert job.wait_for_completion().status == 0
    assert "Memory report" in job.stdout
    assert job.read_ledger_line()["peak_rss_bytes"] == job.record["peak_rss_bytes"]
    return job.record


def assert_second_peak_is_measured(cluster, job):
    job.create_marker("go")
    wait_for_checkpointed_peak(cluster.node.state_dir, job, 200)
    job.create_marker("end")
    assert_value_within_tolerance(finish_job(job)["peak_rss_bytes"], 220)


def read_single_ledger_line(node, directory=None):
    """Waits for the sampler to exit, so that it cannot append a duplicate line."""
    node.wait_for_process_exit("pbsmem-sampler")
    node.wait_for_process_exit("pbsmem-helper")
    (line,) = node.read_ledger(directory)
    return line


def fill_socket_queue(path, socket_type, use_socket):
    """Calls `use_socket` on new connections until the queue of the socket at `path` is full."""
    with contextlib.suppress(BlockingIOError):
        while True:
            with socket.socket(socket.AF_UNIX, socket_type | socket.SOCK_NONBLOCK) as client:
                client.connect(str(path))
                use_socket(client)


def assert_gap_reported(job):
    assert job.record["nodes"][0]["gaps"]
    assert any("gap" in note["code"] for note in job.record["notes"])


@pytest.mark.parametrize("process_index", [0, 1], ids=["supervisor", "worker"])
@pytest.mark.asan
@pytest.mark.tsan
def test_killed_supervisor_or_worker_is_restarted(fast_timeout_cluster, process_index):
    job = submit_job_with_checkpointed_peak(fast_timeout_cluster, SECOND_PEAK)
    killed = fast_timeout_cluster.node.get_sampler_pids()[process_index]
    fast_timeout_cluster.node.kill_processes(killed)
    # An exiting supervisor leaves the node's namespace before its worker is reparented.
    wait_until(lambda: killed not in fast_timeout_cluster.node.get_sampler_pids(), "a restart")
    assert_second_peak_is_measured(fast_timeout_cluster, job)


def test_stalled_worker_is_restarted(fast_timeout_cluster):
    job = submit_job_with_checkpointed_peak(fast_timeout_cluster)
    _, worker = fast_timeout_cluster.node.get_sampler_pids()
    os.kill(worker, signal.SIGSTOP)
    wait_until(lambda: fast_timeout_cluster.node.get_sampler_pids()[1] != worker, "a new worker")
    assert_value_within_tolerance(finish_job(job)["peak_rss_bytes"], 150)
    assert_gap_reported(job)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_peak_persists_after_both_sampler_processes_terminate(fast_timeout_cluster, signal_number):
    job = submit_job_with_checkpointed_peak(fast_timeout_cluster, "sleep 2")
    supervisor, worker = fast_timeout_cluster.node.get_sampler_pids()
    if signal_number == signal.SIGTERM:
        os.kill(supervisor, signal_number)
    else:
        # SIGSTOP first, since each process restarts the other.
        fast_timeout_cluster.node.send_signal(signal.SIGSTOP, supervisor, worker)
        fast_timeout_cluster.node.send_signal(signal_number, supervisor, worker)
    assert_value_within_tolerance(finish_job(job)["peak_rss_bytes"], 150)
    assert_gap_reported(job)


def test_job_starts_while_sampler_is_stopped(cluster):
    cluster.run_job("true")
    for pid in cluster.node.get_sampler_pids():
        os.kill(pid, signal.SIGSTOP)
    cluster.append_mom_config("$ignvmem true")
    job = cluster.run_job("ulimit -v", resources="pvmem=1gb")
    assert job.stdout.startswith("1048576\n")
    assert job.read_ledger_line()["exit_status"] == 0


@pytest.mark.asan
def test_next_prologue_restarts_sampler_for_all_jobs(fast_timeout_cluster):
    job = submit_job_with_checkpointed_peak(fast_timeout_cluster, SECOND_PEAK)
    fast_timeout_cluster.node.kill_processes(*fast_timeout_cluster.node.get_sampler_pids())
    assert_value_within_tolerance(
        fast_timeout_cluster.run_job("workload hold 40 sleep 0.5").record["peak_rss_bytes"], 40
    )
    assert_second_peak_is_measured(fast_timeout_cluster, job)


@pytest.mark.parametrize("hook", ["prologue", "epilogue"])
def test_killed_hook_still_yields_one_ledger_line(fast_timeout_cluster, hook):
    node = fast_timeout_cluster.node
    neighbour = fast_timeout_cluster.submit_job("workload await end")
    job = fast_timeout_cluster.prepare_job("workload hold 50 sleep 0.5")
    fast_timeout_cluster.killed_hook_job_ids.add(job.id)
    if hook == "epilogue":
        job.start_job().wait_for_script()
    # A stopped sampler blocks the hook, so SIGKILL arrives while the hook is running.
    sampler = node.get_sampler_pids()
    node.send_signal(signal.SIGSTOP, *sampler)
    with ThreadPoolExecutor() as executor:
        hook_future = executor.submit(
            job.run_epilogue
            if hook == "epilogue"
            else lambda: job.start_job().wait_for_completion()
        )
        pid = node.wait_for_hook_pid(job.id, hook)
        time.sleep(0.2)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        node.send_signal(signal.SIGCONT, *sampler)
        hook_future.result()
    assert job.status == 0
    wait_until(
        lambda: [line for line in node.read_ledger() if line["job_id"] == job.id], "the ledger line"
    )
    neighbour.create_marker("end")
    neighbour.wait_for_completion()
    node.wait_for_process_exit("pbsmem-sampler")
    assert len(node.read_ledger()) == 2


@pytest.mark.asan
def test_job_without_epilogue_is_finalized_by_sampler(fast_timeout_cluster):
    job = fast_timeout_cluster.run_job("workload hold 80 sleep 0.5", keys={"skip": "epilogue"})
    (line,) = wait_until(fast_timeout_cluster.node.read_ledger, "the job to be finalized")
    assert (line["job_id"], line["exit_status"]) == (job.id, None)
    assert_value_within_tolerance(line["peak_rss_bytes"], 80)
    fast_timeout_cluster.node.wait_for_process_exit("pbsmem-sampler")
    assert not list((fast_timeout_cluster.node.state_dir / "jobs").iterdir())


def test_stale_checkpoint_is_finalized_after_reboot(fast_timeout_cluster):
    node = fast_timeout_cluster.node
    interrupted_job = submit_job_with_checkpointed_peak(fast_timeout_cluster)
    node.kill_all_processes()
    shutil.rmtree(node.mom_priv / "jobs")
    node.start_mom()
    # The old pid now belongs to another process.
    (node.state_dir / "pid").write_text(f"{node.get_mom_pid()}\n")
    assert_value_within_tolerance(
        fast_timeout_cluster.run_job("workload hold 40 sleep 0.5").record["peak_rss_bytes"], 40
    )
    wait_until(lambda: len(node.read_ledger()) == 2, "the interrupted job to be finalized")
    assert_value_within_tolerance(interrupted_job.read_ledger_line()["peak_rss_bytes"], 150)


def test_measurement_continues_after_mom_restart(fast_timeout_cluster):
    job = submit_job_with_checkpointed_peak(
        fast_timeout_cluster, "; pbsdsh -h node1 $(which workload) hold 200 sleep 2; touch over"
    )
    fast_timeout_cluster.node.stop_mom()
    fast_timeout_cluster.node.start_mom()
    job.create_marker("go")
    job.wait_for_marker("over")
    assert_value_within_tolerance(job.wait_for_completion().record["peak_rss_bytes"], 200)
    assert job.read_ledger_line()["exit_status"] == 0


@pytest.mark.asan
@pytest.mark.tsan
def test_replaced_sampler_binary_preserves_peak(fast_timeout_cluster):
    job = submit_job_with_checkpointed_peak(fast_timeout_cluster)
    _, worker = fast_timeout_cluster.node.get_sampler_pids()
    sampler = fast_timeout_cluster.prefix / "libexec/pbsmem/sampler"
    shutil.copy(sampler, sampler.with_suffix(".new"))
    sampler.with_suffix(".new").rename(sampler)
    fast_timeout_cluster.run_job("true")
    wait_until(lambda: fast_timeout_cluster.node.get_sampler_pids()[1] != worker, "the new sampler")
    assert_value_within_tolerance(finish_job(job)["peak_rss_bytes"], 150)


def test_failed_sampler_upgrade_is_reported_as_gap(fast_timeout_cluster):
    job = submit_job_with_checkpointed_peak(fast_timeout_cluster, "sleep 2.5")
    sampler = fast_timeout_cluster.prefix / "libexec/pbsmem/sampler"
    sampler.unlink()
    shutil.copy("/bin/false", sampler)
    fast_timeout_cluster.node.wait_for_process_exit("pbsmem-sampler")
    assert finish_job(job)["walltime_s"] > 3
    assert_gap_reported(job)


@pytest.mark.parametrize("missing", ["lib/pbsmem", "libexec/pbsmem/sampler"])
def test_missing_library_or_sampler_leaves_job_unmeasured(cluster, missing):
    (cluster.prefix / missing).rename(cluster.root / "gone")
    cluster.append_mom_config("$ignvmem true")
    job = cluster.run_job("ulimit -v", resources="pvmem=1gb")
    assert job.stdout.startswith("1048576\n")
    assert job.stderr == ""
    assert job.record["verdict"] == job.read_ledger_line()["verdict"] == "unmeasured"
    assert cluster.node.wait_for_syslog("sampler")


def test_blocked_name_service_does_not_block_hooks(cluster):
    passwd = cluster.node.resolve_path("/etc/passwd")
    passwd.unlink()
    os.mkfifo(passwd)
    job = cluster.run_job(
        "workload hold 80 sleep 1", resources="pvmem=1gb", keys={"shell": "/bin/sh"}
    )
    assert job.status == 0
    assert_value_within_tolerance(job.read_ledger_line()["peak_rss_bytes"], 80)
    assert_value_within_tolerance(job.reported_peak_bytes, 80)


@pytest.mark.skipif(SANITIZED, reason="ASan must be the first library loaded")
@pytest.mark.parametrize("step_s", [-86400, 86400])
def test_wall_clock_step_does_not_affect_walltime(cluster, step_s):
    cluster.write_config(policy="kill", ram_per_core="50mb", policy_grace="10min")
    cluster.node.resolve_path("/etc/ld.so.preload").write_text(
        f"{cluster.root}/lib/libstepped_clock.so\n"
    )
    start = time.monotonic()
    job = cluster.submit_job("workload hold 80 sleep 0.5 mark up await go hold 40 sleep 1")
    job.wait_for_marker("up")
    cluster.node.resolve_path("/etc/clock-step").write_text(str(step_s))
    assert abs(int(cluster.node.run_command("date", "+%s").stdout) - time.time() - step_s) < 60
    record = finish_job(job)
    assert_value_within_tolerance(record["peak_rss_bytes"], 120)
    assert 1 <= record["walltime_s"] <= time.monotonic() - start + 1
    assert record["start_time"] <= record["end_time"]


def test_full_queue_of_stopped_sampler_does_not_block_epilogue(fast_timeout_cluster):
    node = fast_timeout_cluster.node
    job = submit_job_with_checkpointed_peak(fast_timeout_cluster)
    sampler = node.get_sampler_pids()
    node.send_signal(signal.SIGSTOP, *sampler)
    fill_socket_queue(node.state_dir / "socket", socket.SOCK_STREAM, lambda _: None)
    assert_value_within_tolerance(finish_job(job)["peak_rss_bytes"], 150)
    node.send_signal(signal.SIGCONT, *sampler)
    assert read_single_ledger_line(node)["exit_status"] == 0
    assert len(list(job.workdir.glob("pbsmem-*"))) == 1


def test_stale_checkpoint_adds_no_duplicate_ledger_line(fast_timeout_cluster):
    node = fast_timeout_cluster.node
    job = submit_job_with_checkpointed_peak(fast_timeout_cluster)
    node.kill_processes(*node.get_sampler_pids())
    (checkpoint_path,) = node.state_dir.glob("jobs/[!.]*")
    checkpoint = checkpoint_path.read_bytes()
    finish_job(job)
    checkpoint_path.write_bytes(checkpoint)
    (temporary_path := checkpoint_path.with_name(f".{checkpoint_path.name}.draft")).touch()
    os.utime(temporary_path, (0, 0))
    fast_timeout_cluster.run_job("true")
    wait_until(lambda: not checkpoint_path.exists(), "the sampler to remove the checkpoint")
    assert job.read_ledger_line()["exit_status"] == 0
    assert not temporary_path.exists()


def test_idle_sister_with_unparsable_job_file_is_not_orphaned(make_cluster):
    cluster = make_cluster(nodes=2, time_scale=0.005)
    sister = cluster.nodes["node2"]
    job = cluster.submit_job("workload await go", resources="nodes=2")
    (sister.mom_priv / f"jobs/{job.id}.JB").write_text("a format of another version")
    sister.kill_processes(sister.get_sampler_pids()[1])
    cluster.run_job("true", resources="nodes=2", keys={"skip": "epilogue.parallel"})
    wait_until(sister.read_ledger, "a later job to be finalized with no epilogue")
    job.create_marker("go")
    assert job.wait_for_completion().read_ledger_line(sister)["role"] == "sister"


def test_ledger_fallback_waits_for_blocked_syslog(cluster):
    class BlockingList(list):
        def append(self, line):
            resumed.wait()
            super().append(line)

    node, resumed = cluster.node, threading.Event()
    cluster.write_config(ledger_dir=f"{cluster.config}/impossible")
    job = cluster.submit_job("workload await go")
    node.syslog = BlockingList()
    try:
        # The syslog thread receives one more message before it blocks.
        for _ in range(2):
            fill_socket_queue(
                node.directory / "log", socket.SOCK_DGRAM, lambda client: client.send(b"noise")
            )
        job.create_marker("go")
        assert "Memory report" in job.wait_for_completion().stdout
    finally:
        resumed.set()
    assert node.wait_for_syslog(f'"job_id":"{job.id}"')


@pytest.mark.parametrize("action", ["chmod", "remove", "move"])
@pytest.mark.tsan
def test_peak_persists_after_state_directory_change(fast_timeout_cluster, action):
    node, state = fast_timeout_cluster.node, fast_timeout_cluster.node.state_dir
    job = submit_job_with_checkpointed_peak(fast_timeout_cluster, SECOND_PEAK)
    supervisor, _ = node.get_sampler_pids()
    if action == "chmod":
        (state / "socket").chmod(0o600)
        # The sampler checks its socket file whenever it checks the configuration file.
        fast_timeout_cluster.write_config(policy="warn", ram_per_core="10mb", policy_grace="100ms")
        wait_until(fast_timeout_cluster.read_mails, "a warning")
    else:
        if action == "remove":
            wait_until(lambda: shutil.rmtree(state, True) or not state.exists(), "the removal")
        else:
            fast_timeout_cluster.write_config(
                state_dir=str(state := fast_timeout_cluster.root / "state")
            )
        wait_until(lambda: supervisor not in node.list_pids(), "the sampler to move")
    job.create_marker("go")
    wait_for_checkpointed_peak(state, job, 200)
    job.create_marker("end")
    assert_value_within_tolerance(job.wait_for_completion().record["peak_rss_bytes"], 220)
    assert_value_within_tolerance(
        read_single_ledger_line(node, state / "ledger")["peak_rss_bytes"], 220
    )
    assert not list(node.state_dir.glob("jobs/*"))


def test_checkpoint_persists_after_power_loss(fast_timeout_cluster):
    node, state = fast_timeout_cluster.node, "/var/spool/pbsmem"
    if not os.path.exists("/dev/loop-control") or not shutil.which("mkfs.ext4"):
        pytest.skip("needs loop devices and mkfs.ext4")
    disk, crashed = fast_timeout_cluster.root / "disk", fast_timeout_cluster.root / "crashed"
    node.run_command("mkdir", state)
    node.run_command(shutil.which("mkfs.ext4"), "-q", "-b", "4096", disk, "32M")
    node.run_command("mknod", "/dev/loop-control", "c", "10", "237")
    for number in range(32):
        node.run_command("mknod", f"/dev/loop{number}", "b", "7", str(number))
    # Like XFS, it then does not write a file's data ahead of its new name.
    node.run_command("mount", "-o", "loop,noauto_da_alloc", disk, state)
    node.state_dir = node.resolve_path(state)
    interrupted_job = submit_job_with_checkpointed_peak(fast_timeout_cluster)
    node.kill_all_processes()
    node.run_command("sync", f"{state}/jobs")
    shutil.copy(disk, crashed)
    node.run_command("mount", "-o", "loop", crashed, state)
    shutil.rmtree(node.mom_priv / "jobs")
    node.start_mom()
    fast_timeout_cluster.run_job("true")
    wait_until(lambda: len(node.read_ledger()) == 2, "the interrupted job to be finalized", 30)
    assert_value_within_tolerance(interrupted_job.read_ledger_line()["peak_rss_bytes"], 150)


def is_job_in_history(home, job_id):
    files = home.glob(".local/state/pbsmem/ledger/*.jsonl")
    return any(f'"{job_id}"' in file.read_text() for file in files)


@pytest.mark.skipif(SANITIZED, reason="ASan must be the first library loaded")
def test_failed_fork_does_not_abort_epilogue(cluster):
    node = cluster.node
    node.resolve_path("/etc/ld.so.preload").write_text(f"{cluster.root}/lib/libfailing_fork.so\n")
    # The epilogue's first fork is its own child; the others are that child's tasks.
    for failing_calls in ("1 1", "2 2", "3 3", "4 4", "5 5", "6 6", "2 1000"):
        node.resolve_path("/etc/failing-forks").write_text(failing_calls)
        job = cluster.run_job("true")
        assert "Memory report" in job.stdout
        assert failing_calls == "2 1000" or job.record["exit_status"] == 0
        if failing_calls != "2 1000":
            wait_until(functools.partial(is_job_in_history, cluster.home, job.id), "the history")
    # With no fork at all the line is spooled, and the next prologue makes the sampler append it.
    node.resolve_path("/etc/failing-forks").unlink()
    cluster.run_job("true")
    wait_until(lambda: len(node.read_ledger()) == 8, "the spooled ledger line")
    assert job.read_ledger_line()["exit_status"] == 0
