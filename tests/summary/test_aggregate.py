"""pbsmem-aggregate, with the real rsync and stand-ins for ssh and pbsnodes."""

import json
import os
import pty
import stat
import subprocess
import time

import pytest
from ledgers import BIN_DIRECTORY, make_line, serialize_lines

# A node is a directory. With a file "barrier", it replies only once a second node is contacted.
SSH_SCRIPT = """#!/bin/bash
while [[ $1 == -o ]]; do shift 2; done
node=$1
echo "Authorized use only" >&2
if ! cd "$NODES/$node" 2>/dev/null; then
  echo "ssh: connect to host $node port 22: No route to host" >&2
  exit 255
fi
touch contacted
exec 7<.
[[ ! -e greeting ]] || cat greeting
while [[ -e barrier ]] && (($(ls ../*/contacted | wc -l) < 2)); do sleep 0.02; done
sh -c "${*:2}" | tee sent
"""
PBSNODES_SCRIPT = """#!/bin/sh
for node in $(ls "$NODES") 'n1[0]'; do printf '%s\\n     state = free\\n\\n' "$node"; done
"""


class MockSshCluster:
    def __init__(self, root):
        self.root = root
        (root / "bin").mkdir()
        for name, text in [("ssh", SSH_SCRIPT), ("pbsnodes", PBSNODES_SCRIPT)]:
            (root / "bin" / name).write_text(text)
            (root / "bin" / name).chmod(0o755)
        self.environment = {
            "PATH": f"{root}/bin:/usr/bin:/bin",
            "HOME": str(root / "home"),
            "NODES": str(root / "nodes"),
            "PBSMEM_CONFIG": str(root / "pbsmem.conf"),
        }
        self.ledger_options = ["--ledger-dir", "the ledger"]

    def write_config(self, text):
        (self.root / "pbsmem.conf").write_text(text)
        self.ledger_options = []

    def get_ledger_path(self, node):
        directory = self.root / "nodes" / node / "the ledger"
        directory.mkdir(parents=True, exist_ok=True)
        return directory / f"{node}-2027-01.jsonl"

    def append_jobs(self, node, jobs, **fields):
        with self.get_ledger_path(node).open("a") as ledger:
            ledger.write(serialize_lines(make_line(job, node=node, **fields) for job in jobs))

    def run_aggregate(self, *arguments, status=0, stderr=subprocess.PIPE):
        result = subprocess.run(
            [BIN_DIRECTORY / "pbsmem-aggregate", *self.ledger_options, *arguments],
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            timeout=120,
        )
        assert result.returncode == status, result.stderr
        return result

    def count_jobs_by_node(self, *arguments, status=0):
        result = self.run_aggregate("--by", "node", "--format=json", *arguments, status=status)
        return {node["key"]: node["jobs"] for node in json.loads(result.stdout)}, result.stderr

    def was_any_node_contacted(self):
        return any(self.root.glob("nodes/*/contacted"))


@pytest.fixture(name="ssh_cluster")
def create_ssh_cluster(tmp_path):
    ssh_cluster = MockSshCluster(tmp_path)
    ssh_cluster.append_jobs("n1", [1, 2])
    ssh_cluster.append_jobs("n2", [3])
    return ssh_cluster


def test_path_arguments_contact_no_node(ssh_cluster):
    assert ssh_cluster.count_jobs_by_node(ssh_cluster.get_ledger_path("n2")) == ({"n2": 1}, "")
    assert not ssh_cluster.was_any_node_contacted()


def test_nodes_are_fetched_concurrently_into_private_store(ssh_cluster):
    for node in ("n1", "n2"):
        (ssh_cluster.root / "nodes" / node / "barrier").touch()
    assert ssh_cluster.count_jobs_by_node() == ({"n1": 2, "n2": 1}, "")
    store = ssh_cluster.root / "home/.local/state/pbsmem/ledgers"
    assert stat.S_IMODE(store.stat().st_mode) == 0o700
    assert ssh_cluster.count_jobs_by_node("--nodes", "n2") == ({"n2": 1}, "")


def test_transfer_is_incremental(ssh_cluster):
    ssh_cluster.append_jobs("n1", (os.urandom(100).hex() for _ in range(500)))
    transfer_log = ssh_cluster.root / "nodes/n1/sent"
    ssh_cluster.run_aggregate("--nodes=n1")
    full_transfer_bytes = transfer_log.stat().st_size
    ssh_cluster.append_jobs("n1", [9])
    assert ssh_cluster.count_jobs_by_node("--nodes=n1") == ({"n1": 503}, "")
    assert transfer_log.stat().st_size < full_transfer_bytes / 10


def test_unreachable_node_is_reported_and_cached_jobs_are_counted(ssh_cluster):
    ssh_cluster.run_aggregate()
    (ssh_cluster.root / "nodes/n1").rename(ssh_cluster.root / "away")
    ssh_cluster.append_jobs("n2", [4])
    jobs, errors = ssh_cluster.count_jobs_by_node("--nodes", "n1, n2", status=1)
    assert jobs == {"n1": 2, "n2": 2}
    assert errors.splitlines() == [
        "pbsmem-aggregate: n1: ssh: connect to host n1 port 22: No route to host",
        "pbsmem-aggregate: 1 of 2 nodes not gathered; their latest jobs may be missing",
    ]


def test_unreachable_node_is_not_listed_as_stale(ssh_cluster):
    (ssh_cluster.root / "nodes/n1").rename(ssh_cluster.root / "away")
    errors = ssh_cluster.count_jobs_by_node("--nodes", "n1,n2", status=1)[1]
    assert "n1: ssh: connect to host" in errors
    assert "has recorded no job" not in errors


def test_missing_ledger_directory_is_reported_as_cause(ssh_cluster):
    (ssh_cluster.root / "nodes/n3").mkdir()
    jobs, errors = ssh_cluster.count_jobs_by_node(status=1)
    assert jobs == {"n1": 2, "n2": 1}
    assert "n3: has recorded no job in the ledger, which does not exist" in errors


def test_login_output_is_reported_as_cause(ssh_cluster):
    (ssh_cluster.root / "nodes/n1/greeting").write_text("Modules loaded\n")
    assert (
        "n1: protocol version mismatch -- is your shell clean?"
        in ssh_cluster.count_jobs_by_node(status=1)[1]
    )


def test_truncated_remote_ledger_preserves_cached_jobs(ssh_cluster):
    ssh_cluster.run_aggregate()
    ssh_cluster.get_ledger_path("n1").unlink()
    ssh_cluster.append_jobs("n1", [5, 6, 7])
    assert ssh_cluster.count_jobs_by_node() == ({"n1": 5, "n2": 1}, "")


def test_shared_ledger_dir_is_read_in_place(ssh_cluster):
    ssh_cluster.run_aggregate()
    for marker in ssh_cluster.root.glob("nodes/*/contacted"):
        marker.unlink()
    shared = ssh_cluster.root / "shared ledger"
    shared.mkdir()
    for job, node in [(4, "n1"), (5, "n2.example.org")]:
        (shared / f"{node}-2027-01.jsonl").write_text(serialize_lines([make_line(job, node=node)]))
    ssh_cluster.write_config(f"ledger_dir = {shared}\n")
    assert ssh_cluster.count_jobs_by_node() == ({"n1": 3, "n2": 1, "n2.example.org": 1}, "")
    assert ssh_cluster.count_jobs_by_node("--nodes", "n1") == ({"n1": 3}, "")
    assert not ssh_cluster.was_any_node_contacted()


def test_node_section_sets_the_ledger_dir_to_fetch(ssh_cluster):
    # Descriptor 7 is the node's directory, and is open only under the mock ssh.
    ssh_cluster.write_config(
        "ledger_dir = /missing\n[node.n2]\nledger_dir = /proc/self/fd/7/the ledger\n"
    )
    assert ssh_cluster.count_jobs_by_node("--nodes", "n2") == ({"n2": 1}, "")


def test_nodes_with_stale_ledgers_are_listed(ssh_cluster):
    ssh_cluster.append_jobs("n3", [4], end_time="2026-12-01T00:00:00Z")
    ssh_cluster.get_ledger_path("n4")
    month_ago = time.time() - 30 * 86400
    os.utime(ssh_cluster.get_ledger_path("n2"), (month_ago, month_ago))
    assert [line.split("; ")[0] for line in ssh_cluster.run_aggregate().stderr.splitlines()] == [
        "pbsmem-aggregate: n2: has recorded no job since 2027-01-04",
        "pbsmem-aggregate: n3: has recorded no job since 2026-12-01",
        "pbsmem-aggregate: n4: has recorded no job",
    ]
    assert ssh_cluster.run_aggregate("--stale-days=60", "--nodes=n1,n2,n3").stderr == ""


def test_progress_is_printed_on_terminal(ssh_cluster):
    pty_master, pty_slave = pty.openpty()
    with open(pty_master, "rb", buffering=0) as terminal_output:
        ssh_cluster.run_aggregate(stderr=pty_slave)
        os.close(pty_slave)
        text = b""
        while b"Gathering ledgers: 2 of 2 nodes" not in text:
            text += terminal_output.read(4096)  # Raises at the end.
    assert b"Gathering ledgers: 0 of 2 nodes" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--by", "owner"], "expected one of user"),
        (["--nodes", "n1,-oProxyCommand=x"], "is not a host name"),
        (["--nodes", "n1,../n2"], "is not a host name"),
        (["--nodes", "n1,.."], "is not a host name"),
        (["--nodes", ""], "the list of nodes is empty"),
        (["--parallel", "0"], "a whole number above 0"),
        (["--nodes"], "needs a value"),
    ],
)
def test_invalid_argument_is_rejected_before_contacting_nodes(ssh_cluster, arguments, message):
    assert message in ssh_cluster.run_aggregate(*arguments, status=2).stderr
    assert not ssh_cluster.was_any_node_contacted()
