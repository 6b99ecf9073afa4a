"""Users cannot access each other's records or modify the node's state."""

import pytest

CONNECT_SCRIPT = "import socket; socket.socket(socket.AF_UNIX).connect('/var/spool/pbsmem/socket')"


@pytest.fixture(name="populated_cluster")
def populate_cluster(cluster):
    """A node with a ledger, a spooled record owned by alice, and a running job."""
    cluster.run_job("true", output="missing/log")
    cluster.submit_job("sleep 600")
    cluster.node.get_sampler_pids()
    assert list(cluster.node.state_dir.glob("kept/61001/*"))
    return cluster


def test_user_cannot_read_other_records_or_write_state(populated_cluster):
    def find_state_files(user, *test):
        paths = [f"/var/spool/{p.relative_to(state.parent)}" for p in (state, *state.rglob("*"))]
        found = populated_cluster.node.run_command(
            "find", *paths, "-maxdepth", "0", *test, user=user, check=False
        )
        return {path.removeprefix("/var/spool/pbsmem/") for path in found.stdout.split()}

    state = populated_cluster.node.state_dir
    assert find_state_files("bob", "-type", "f", "-readable", "-size", "+0") <= {"pid"}
    assert find_state_files("bob", "-writable") == set()
    writable_paths = find_state_files("alice", "-writable")
    # Connecting to her own read-only query socket takes write permission.
    writable_paths -= {"query/61001"}
    assert writable_paths and all(path.startswith("kept/61001") for path in writable_paths)


def test_user_cannot_connect_to_sampler_socket(populated_cluster):
    result = populated_cluster.node.run_command(
        "/usr/bin/python3", "-c", CONNECT_SCRIPT, user="bob", check=False
    )
    assert "PermissionError" in result.stderr


def test_hooks_run_by_user_write_no_state(populated_cluster):
    job_id = populated_cluster.prepare_job("").id
    for hook, arguments in (("prologue", "x '' batch ''"), ("epilogue", "x 1 '' '' batch '' 0")):
        call = f"{populated_cluster.node.mom_priv}/{hook} {job_id} alice alice {arguments}"
        populated_cluster.node.run_command("sh", "-c", call, user="bob")
    assert len(populated_cluster.node.read_ledger()) == 1
    assert len(list(populated_cluster.node.state_dir.glob("jobs/[!.]*"))) == 1


@pytest.mark.asan
def test_job_name_cannot_inject_ledger_line(cluster):
    name = '"}\n{"job_id":"1.head","user":"bob'
    cluster.run_job("true", name=name, account=name, output="log", join="oe")
    (line,) = cluster.node.read_ledger()
    assert (line["user"], line["job_name"]) == ("alice", name)


def test_log_scan_does_not_read_root_only_file(cluster):
    secret = cluster.root / "secret"
    secret.write_text("Error: cannot allocate vector of size 7.7 Gb hunter2\n")
    secret.chmod(0o600)
    job = cluster.run_job(
        f"workload hold 50 sleep 1 >run.out 2>&1; ln -sf {secret} run.out; exit 1",
        resources="pvmem=1gb",
    )
    assert "hunter2" not in job.stdout + str(job.record)
    assert job.record["verdict"] == "failed_other"
