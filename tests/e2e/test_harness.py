"""The stand-in MOM matches the observed behaviour of real MOMs. No test here runs pbsmem."""

import pytest

# Writes to a file, since a sister's hooks may have no stdout.
PROBE_SCRIPT = """#!/bin/bash
open=closed; [ -e /proc/$$/fd/1 ] && open=open
read -r _ _ _ grandparent _ session _ </proc/$PPID/stat
read -r daemon <mom.lock
parent=other
[ "$grandparent" = "$daemon" ] && parent=child
[ "$grandparent" = "$daemon" ] && [ "$session" = $PPID ] && parent=starter
[ $PPID = "$daemon" ] && parent=daemon
[ -e "jobs/$1.JB" ] && saved=saved || saved=unsaved
echo "${0##*/} $# $parent $open $saved" >>../../probe
"""


def install_script_hooks(node, script, *names):
    for name in names:
        (node.mom_priv / name).write_text(script)
        (node.mom_priv / name).chmod(0o755)


def test_hooks_inherit_torque_process_state(make_cluster):
    cluster = make_cluster(nodes=2, hooks=False)
    first, sister = cluster.nodes.values()
    install_script_hooks(first, PROBE_SCRIPT, "prologue", "epilogue")
    install_script_hooks(sister, PROBE_SCRIPT, "prologue.parallel", "epilogue.parallel")
    cluster.run_job("true")
    job = cluster.run_job("pbsdsh -h node2 /bin/sh -c 'exit 7'", resources="nodes=2")
    assert job.status == 7
    assert (first.directory / "probe").read_text().splitlines() == [
        "prologue 8 starter open unsaved",
        "epilogue 11 child open saved",
        "prologue 8 starter open saved",
        "epilogue 11 child open saved",
    ]
    assert (sister.directory / "probe").read_text().splitlines() == [
        "prologue.parallel 8 daemon open unsaved",
        "epilogue.parallel 11 daemon closed saved",
    ]


def test_mom_sets_torque_rlimits(make_cluster):
    cluster = make_cluster(hooks=False)
    for resources, kib in {
        "pvmem=1gb": "1048576",
        "vmem=2gb,pvmem=4gb": "2097152",
        "pvmem=1gb,mem=3gb": str(3 * 1048576 + 8192),
        "mem=200mb": "unlimited",
    }.items():
        assert cluster.run_job("ulimit -v", resources=resources).stdout == kib + "\n"
    job = cluster.run_job(
        "ulimit -v; test -t 1 && echo tty", resources="pvmem=1gb", interactive=True
    )
    assert (job.status, job.stdout.split()) == (265, ["1048576", "tty"])


@pytest.mark.parametrize(("limit", "status"), [("1073741824", 0), ("700000000", -2)])
def test_hard_limit_below_torque_limit_aborts_job(make_cluster, limit, status):
    cluster = make_cluster(hooks=False)
    install_script_hooks(
        cluster.node, f"#!/bin/sh\nexec prlimit --pid $PPID --as={limit}", "prologue"
    )
    assert (
        cluster.run_job("workload hold 1 fork 2 [ read ] wait", resources="pvmem=1gb").status
        == status
    )


@pytest.mark.parametrize("node_count", [1, 2])
def test_node_is_isolated_from_host_cgroup_and_installation(make_cluster, node_count):
    for node in make_cluster(nodes=node_count, hooks=False).nodes.values():
        assert "cgroup" not in node.run_command("cat", "/proc/self/mounts").stdout
        assert not list(node.resolve_path("/sys/fs/cgroup").glob("*"))
        assert not node.resolve_path("/usr/local/libexec/pbsmem/sampler").exists()
        assert not node.resolve_path("/etc/pbsmem.conf").exists()
