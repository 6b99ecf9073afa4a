"""The state, the configuration or the user's directory fails. The job runs, no record is lost."""

import contextlib
import json
import os
import random
import shutil

import pytest
from harness.checks import GIB, assert_value_within_tolerance, wait_until

JOB_SCRIPT = "workload hold 60 sleep 0.5"


def assert_job_reported(job):
    assert job.status == 0
    assert_value_within_tolerance(job.reported_peak_bytes, 60)
    assert_value_within_tolerance(job.read_ledger_line()["peak_rss_bytes"], 60)


def read_spooled_record(cluster, job):
    (spooled_path,) = cluster.node.state_dir.glob("kept/61001/*.json")
    assert f"/var/spool/pbsmem/kept/61001/{spooled_path.name}" in job.stdout
    return json.loads(spooled_path.read_text())


@contextlib.contextmanager
def mount_unresponsive_filesystem(node, directory):
    """Mounts a FUSE file system whose server never replies, to simulate an NFS outage."""
    if not os.path.exists("/dev/fuse"):
        pytest.skip("needs /dev/fuse")
    with open("/dev/fuse", "r+b", buffering=0) as server:
        options = f"fd={server.fileno()},rootmode=40000,user_id=0,group_id=0,allow_other"
        node.run_command(
            "mount", "-ict", "fuse", "-o", options, "hung", directory, pass_fds=[server.fileno()]
        )
        yield


@pytest.mark.parametrize("options", ["size=4k", "ro"], ids=["full", "read-only"])
def test_unwritable_state_directory_logs_ledger_line_to_syslog(cluster, options):
    node = cluster.node
    node.state_dir.mkdir()
    node.run_command(
        "mount", "-t", "tmpfs", "-o", f"mode=755,{options}", "state", "/var/spool/pbsmem"
    )
    if options != "ro":
        node.resolve_path("/var/spool/pbsmem/filler").write_bytes(b"x" * 4096)
    job = cluster.run_job(JOB_SCRIPT)
    assert job.status == 0
    assert "Memory report" in job.stdout
    assert job.record["job_id"] == job.id
    assert options == "ro" or job.record["peak_rss_bytes"] > 50 << 20
    (syslog_line,) = node.wait_for_syslog(f'"job_id":"{job.id}"')
    assert (
        json.loads(syslog_line[syslog_line.index("{") :])["peak_rss_bytes"]
        == job.record["peak_rss_bytes"]
    )


@pytest.mark.asan
def test_corrupt_state_does_not_affect_new_job(cluster):
    node = cluster.node
    cluster.run_job("true")
    cluster.submit_job("sleep 600")
    node.kill_all_processes()
    random_bytes = random.Random(1).randbytes(5000)
    (node.state_dir / "socket").unlink()
    for path in [*node.state_dir.glob("jobs/*"), node.state_dir / "socket", node.state_dir / "pid"]:
        path.write_bytes(random_bytes)
    (node.state_dir / "jobs/empty").touch()
    (ledger,) = node.state_dir.glob("ledger/*")
    ledger.write_bytes(ledger.read_bytes()[:100])
    node.start_mom()
    job = cluster.run_job(JOB_SCRIPT)
    assert_value_within_tolerance(job.record["peak_rss_bytes"], 60)
    complete_lines = ledger.read_text().splitlines()[1:]
    assert job.id in [json.loads(line)["job_id"] for line in complete_lines]
    quarantined = {path.read_bytes() for path in node.state_dir.glob("unreadable/*")}
    assert quarantined == {random_bytes, b""}


@pytest.mark.parametrize("spool_state", ["writable", "unwritable"])
def test_ledger_line_is_appended_once_after_outage(make_cluster, spool_state):
    cluster = make_cluster(time_scale=0.02)
    node, ledger_directory = cluster.node, cluster.root / "ledgers"
    ledger_directory.write_text("not a directory")
    cluster.write_config(ledger_dir=str(ledger_directory))
    if spool_state == "unwritable":
        node.state_dir.mkdir()
        (node.state_dir / "ledger-spool").touch()
    job = cluster.run_job(JOB_SCRIPT)
    assert spool_state == "writable" or list(node.state_dir.glob("jobs/*"))
    ledger_directory.unlink()
    wait_until(lambda: node.read_ledger(ledger_directory), "the ledger line")
    node.wait_for_process_exit("pbsmem-sampler")
    (line,) = node.read_ledger(ledger_directory)
    assert (line["exit_status"], line["peak_rss_bytes"]) == (0, job.record["peak_rss_bytes"])
    assert not [*node.state_dir.glob("ledger-spool/*"), *node.state_dir.glob("jobs/*")]
    assert len(list(job.workdir.glob("pbsmem-*"))) == 1


@pytest.mark.parametrize("fault", ["link", "owner", "writable"])
def test_user_controlled_state_directory_is_rejected(cluster, fault):
    state = cluster.node.state_dir
    if fault == "link":
        state.symlink_to(cluster.make_directory("mine"))
    else:
        state.mkdir()
        state.chmod(0o777) if fault == "writable" else os.chown(state, 61001, 61001)
    job = cluster.run_job("true")
    assert job.status == 0
    assert not list(state.iterdir())
    assert cluster.node.wait_for_syslog(f'"job_id":"{job.id}"')


@pytest.mark.parametrize("kind", ["noise", "huge", "directory", "fifo"])
@pytest.mark.asan
def test_corrupt_config_does_not_prevent_report(cluster, kind):
    if kind == "directory":
        cluster.config.mkdir()
    elif kind == "fifo":
        os.mkfifo(cluster.config)
    else:
        cluster.config.write_bytes(random.Random(2).randbytes(5000))
        os.truncate(cluster.config, 10 * GIB if kind == "huge" else 5000)
    assert_job_reported(cluster.run_job(JOB_SCRIPT))
    # With no writer, a FIFO reads as an empty file.
    assert kind == "fifo" or cluster.node.wait_for_syslog(str(cluster.config))


def test_unresponsive_ledger_directory_logs_line_to_syslog(cluster):
    (shared := cluster.root / "ledgers").mkdir()
    cluster.write_config(ledger_dir=str(shared))
    with mount_unresponsive_filesystem(cluster.node, shared):
        job = cluster.run_job(JOB_SCRIPT)
        assert cluster.node.wait_for_syslog(f'"job_id":"{job.id}"')
    assert_value_within_tolerance(job.reported_peak_bytes, 60)
    assert_value_within_tolerance(job.record["peak_rss_bytes"], 60)


@pytest.mark.asan
def test_deleted_output_directory_spools_record(cluster):
    cluster.make_directory("logs")
    job = cluster.run_job(f"rmdir logs; {JOB_SCRIPT}", output="logs/")
    assert_job_reported(job)
    assert read_spooled_record(cluster, job)["job_id"] == job.id


def test_unresponsive_output_directory_spools_record(make_cluster):
    cluster = make_cluster(nodes=2)
    logs = cluster.make_directory("logs")
    with (
        mount_unresponsive_filesystem(cluster.node, logs),
        mount_unresponsive_filesystem(cluster.nodes["node2"], logs),
    ):
        job = cluster.run_job(JOB_SCRIPT, output="logs/", resources="nodes=2")
    assert_job_reported(job)
    assert read_spooled_record(cluster, job)["job_id"] == job.id
    assert job.read_ledger_line(cluster.nodes["node2"])["role"] == "sister"


def test_full_output_directory_spools_record(cluster):
    logs = cluster.make_directory("logs")
    cluster.node.run_command("mount", "-t", "tmpfs", "-o", "size=4k", "quota", logs)
    job = cluster.run_job(f"echo >logs/filler; {JOB_SCRIPT}", output="logs/")
    assert_job_reported(job)
    assert read_spooled_record(cluster, job)["job_id"] == job.id
    assert [path.name for path in cluster.node.resolve_path(logs).iterdir()] == ["filler"]


def test_record_is_written_under_root_squash(cluster):
    cluster.node.stop_mom()
    # Without these capabilities, root has the access of a squashed root on NFS.
    cluster.node.start_mom("setpriv", "--bounding-set=-dac_override,-dac_read_search")
    cluster.make_directory("logs").chmod(0o700)
    # With umask 0 the MOM, which lacks the same capabilities, can open the spool files.
    job = cluster.run_job(JOB_SCRIPT, output="logs/", umask="0")
    assert_job_reported(job)
    assert job.read_record(job.workdir / "logs")["job_id"] == job.id


def test_symlink_to_root_directory_is_not_written(cluster):
    (private := cluster.root / "private").mkdir(mode=0o770)
    cluster.make_directory("logs")
    job = cluster.run_job(f"rmdir logs; ln -s {private} logs; {JOB_SCRIPT}", output="logs/")
    assert_job_reported(job)
    assert not list(private.iterdir())
    assert read_spooled_record(cluster, job)["job_id"] == job.id


@pytest.mark.parametrize("kind", ["link", "dangling-link", "fifo", "directory"])
def test_existing_record_path_is_not_overwritten(cluster, kind):
    job = cluster.prepare_job(JOB_SCRIPT)
    existing_path, target = job.workdir / f"{job.file_stem}.json", job.workdir / "precious"
    if kind == "link":
        target.write_text("mine")
        shutil.chown(target, 61001)
    {"fifo": os.mkfifo, "directory": os.mkdir}.get(kind, lambda path: path.symlink_to(target))(
        existing_path
    )
    assert_job_reported(job.start_job().wait_for_completion())
    (written,) = set(job.workdir.glob("pbsmem-*")) - {existing_path}
    assert json.loads(written.read_text())["job_id"] == job.id
    assert target.read_text() == "mine" if kind == "link" else not target.exists()


def test_log_of_10_gib_is_scanned_in_bounded_time(cluster):
    truncate_command = "truncate -s 10G /proc/self/fd/1 /proc/self/fd/2"
    job = cluster.run_job(
        f"{truncate_command}; workload hold 150 sleep 0.5 hold 100", resources="pvmem=200mb"
    )
    assert job.record["verdict"] == "limit_hit"
    assert "Memory report" in job.stdout
