"""A site's own hooks, in mom_priv/site, run as if pbsmem were not there."""

import pytest
from harness.checks import assert_value_within_tolerance
from harness.node import HOOK_NAMES

# Logs the hook's arguments and inherited process state, except its own path.
PROBE_SCRIPT = """#!/bin/bash
open=; for fd in 0 1 2; do [ -e /proc/$$/fd/$fd ] && open+=$fd; done
strays=(/proc/$$/fd/*)
read -r _ _ _ _ _ session _ </proc/$$/stat
echo "${0##*/} $# $2 $4 $(</proc/$PPID/comm) $((session == $$)) $open ${#strays[@]} $(umask)" \\
  "$PWD $PBS_NODENUM" $(grep -E '^(Sig(Blk|Ign)|Groups|Uid)' /proc/self/status) \\
  $(env | cut -d= -f1 | sort) >>../../probe
"""


def add_hook(directory, name, text, mode=0o755):
    directory.mkdir(exist_ok=True)
    (directory / name).write_text(text)
    (directory / name).chmod(mode)


def test_site_hooks_inherit_unchanged_process_state(make_cluster):
    cluster = make_cluster(nodes=2, hooks=False)

    def record_hook_state(subdirectory):
        for node in cluster.nodes.values():
            for name in HOOK_NAMES:
                add_hook(node.mom_priv / subdirectory, name, PROBE_SCRIPT)
        cluster.run_job("true", resources="nodes=2")
        files = [node.directory / "probe" for node in cluster.nodes.values()]
        lines = [line for file in files for line in file.read_text().splitlines()]
        for file in files:
            file.unlink()
        return lines

    baseline_state = record_hook_state(".")
    assert len(baseline_state) == 4
    for node in cluster.nodes.values():
        for name in HOOK_NAMES:
            (node.mom_priv / name).unlink()
        node.install_hooks()
    assert record_hook_state("site") == baseline_state


@pytest.mark.parametrize(("caller", "called"), [("", ".parallel"), (".parallel", "")])
@pytest.mark.asan
def test_nested_hook_call_runs_pbsmem_once(make_cluster, caller, called):
    cluster = make_cluster(nodes=2)
    for node in cluster.nodes.values():
        for name in ("prologue", "epilogue"):
            site_directory, called_hook = node.mom_priv / "site", node.mom_priv / (name + called)
            add_hook(site_directory, name + caller, f'#!/bin/sh\n{called_hook} "$@"\n')
            add_hook(site_directory, name + called, f"#!/bin/sh\necho {name} >>../../probe\n")
    job = cluster.run_job("workload hold 50 sleep 0.5", resources="nodes=2")
    assert_value_within_tolerance(job.record["peak_rss_bytes"], 50)
    for node in cluster.nodes.values():
        assert len(node.read_ledger()) == 1
        assert (node.directory / "probe").read_text() == "prologue\nepilogue\n"


@pytest.mark.parametrize("state", ["working", "disabled", "broken"])
def test_site_hook_output_and_status_are_propagated(cluster, state):
    if state == "disabled":
        cluster.write_config(enabled="no")
    if state == "broken":
        (cluster.prefix / "libexec/pbsmem/sampler").unlink()
        cluster.config.write_bytes(b"\0")
    add_hook(
        cluster.node.mom_priv / "site", "prologue", "#!/bin/sh\necho node is unhealthy; exit 1"
    )
    job = cluster.prepare_job("echo ran")
    cluster.killed_hook_job_ids.add(job.id)
    assert (job.start_job().wait_for_completion().status, job.stdout) == (-2, "node is unhealthy\n")


def test_world_writable_site_hook_is_skipped(cluster):
    add_hook(cluster.node.mom_priv / "site", "prologue", "#!/bin/sh\necho unsafe", mode=0o777)
    job = cluster.run_job("true")
    assert job.status == 0
    assert "unsafe" not in job.stdout
    assert cluster.node.wait_for_syslog("site/prologue", "writable")
