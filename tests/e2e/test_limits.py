"""A job's processes run under its pvmem, and nothing else is ever limited."""

import resource
import shlex
from pathlib import Path

import pytest
from harness.checks import GIB, MIB, build_limit_wait_command

PRINT_LIMITS = "ulimit -Sv; ulimit -Hv"
WAIT_AND_PRINT_LIMITS = f"{build_limit_wait_command(GIB)}; {PRINT_LIMITS}"


def parse_limits(job):
    return job.stdout.split()[:2]


def test_pvmem_limit_is_set_before_script_starts(qsub_cluster):
    job = qsub_cluster.run_job(f"{PRINT_LIMITS}; workload sleep 0.3", resources="pvmem=1gb")
    assert parse_limits(job) == ["1048576", "1048576"]
    assert job.record["request"]["pvmem_bytes"] == GIB
    assert job.record["limits"] == {"address_space_bytes": GIB, "data_bytes": None}


def test_pvmem_overrides_higher_torque_limit(qsub_cluster):
    job = qsub_cluster.run_job(
        f"{WAIT_AND_PRINT_LIMITS}; workload sleep 0.3", resources="nodes=1:ppn=4,pvmem=1gb,mem=3gb"
    )
    assert (job.status, parse_limits(job)) == (0, ["1048576", "1048576"])
    assert job.record["limits"]["address_space_bytes"] == GIB


def test_pvmem_applies_with_ignvmem(cluster):
    cluster.append_mom_config("$ignvmem true")
    assert parse_limits(cluster.run_job(PRINT_LIMITS, resources="pvmem=1gb")) == [
        "1048576",
        "1048576",
    ]
    # The hard limit is set after the shell starts: a MOM with a stale $ignvmem would abort the job.
    job = cluster.run_job(
        f"ulimit -v; {WAIT_AND_PRINT_LIMITS}", resources="nodes=1:ppn=4,pvmem=1gb,mem=3gb"
    )
    assert job.stdout.split()[:3] == ["1048576"] * 3


def test_limit_applies_to_children_forked_before_first_sample(cluster_by_event_mode):
    job = cluster_by_event_mode.run_job(
        f"bash -c {shlex.quote(WAIT_AND_PRINT_LIMITS)} & wait",
        resources="nodes=1:ppn=4,pvmem=1gb,mem=3gb",
    )
    assert parse_limits(job) == ["1048576", "1048576"]


def test_limit_applies_to_interactive_shell(cluster_by_event_mode):
    job = cluster_by_event_mode.run_job(
        WAIT_AND_PRINT_LIMITS, resources="nodes=1:ppn=4,pvmem=1gb,mem=3gb", interactive=True
    )
    assert parse_limits(job) == ["1048576", "1048576"]


@pytest.mark.parametrize("resources", ["nodes=1", "mem=500mb"])
def test_no_limit_is_set_without_pvmem(qsub_cluster, resources):
    assert parse_limits(qsub_cluster.run_job(PRINT_LIMITS, resources=resources)) == [
        "unlimited",
        "unlimited",
    ]


@pytest.mark.parametrize(
    ("resources", "limit", "expected_text"),
    [
        ("pvmem=2gb,vmem=1gb", GIB, "from vmem"),
        ("pvmem=1gb,pmem=2gb", 2 * GIB + 8 * MIB, "pmem is more"),
        ("nodes=1:ppn=2,pvmem=1gb,mem=3gb", 3 * GIB + 8 * MIB, "mem is more, for each core"),
    ],
)
def test_scheduler_limit_is_preserved_and_reported(qsub_cluster, resources, limit, expected_text):
    job = qsub_cluster.run_job(f"workload sleep 0.5; {PRINT_LIMITS}", resources=resources)
    assert (job.status, parse_limits(job)) == (0, [str(limit // 1024)] * 2)
    assert job.record["limits"]["address_space_bytes"] == limit
    assert expected_text in job.report
    assert "other_limit" in [note["code"] for note in job.record["notes"]]


def test_apply_pvmem_no_sets_no_limit(cluster):
    cluster.write_config(apply_pvmem="no")
    cluster.append_mom_config("$ignvmem true")
    job = cluster.run_job(f"workload sleep 0.5; {PRINT_LIMITS}", resources="pvmem=1gb")
    assert parse_limits(job) == ["unlimited", "unlimited"]
    assert job.record["limits"]["address_space_bytes"] is None


@pytest.mark.asan
def test_allocation_failure_is_diagnosed(qsub_cluster):
    job = qsub_cluster.run_job("workload hold 150 sleep 0.5 hold 100", resources="pvmem=200mb")
    assert job.status == 1
    assert job.record["verdict"] == "limit_hit"
    assert "pvmem=200mb" in job.report
    retry_job = qsub_cluster.run_job(
        "workload hold 150 hold 100", resources=job.record["suggested_request"]
    )
    assert retry_job.status == 0


def test_limit_excludes_mom_sampler_and_other_jobs(make_cluster):
    cluster = make_cluster(nodes=2)
    cluster.append_mom_config("$ignvmem true")
    job = cluster.submit_job("workload await go", resources="nodes=2,pvmem=1gb")
    neighbour = cluster.run_job(f"workload sleep 0.3; {PRINT_LIMITS}")
    assert parse_limits(neighbour) == ["unlimited", "unlimited"]
    for node in cluster.nodes.values():
        for pid in (node.get_mom_pid(), *node.get_sampler_pids()):
            assert resource.prlimit(pid, resource.RLIMIT_AS) == (resource.RLIM_INFINITY,) * 2
    job.create_marker("go")
    assert job.wait_for_completion().status == 0


def test_manually_run_prologue_does_not_limit_parent(cluster):
    job_id = cluster.prepare_job("").id
    call = f"{cluster.node.mom_priv}/prologue {job_id} alice alice x pvmem=1gb q ''"
    shell = cluster.node.run_command(
        "setsid", "-w", "bash", "-c", f"PBS_NODENUM=0 {call}; sleep 0.3; {PRINT_LIMITS}"
    )
    assert shell.stdout.split() == ["unlimited", "unlimited"]


def test_sampler_inherits_no_process_state_from_starting_job(cluster):
    cluster.node.stop_mom()
    cluster.node.start_mom("prlimit", "--cpu=3600:", "--fsize=1000000000:")
    job = cluster.submit_job("workload await go", resources="pvmem=1gb")
    for pid in cluster.node.get_sampler_pids():
        process = Path(f"/proc/{pid}")
        open_files = cluster.node.list_open_files(pid)
        assert not [path for path in open_files if str(cluster.node.pbs_home / "spool") in path]
        assert not set(open_files) & set(
            cluster.node.list_open_files(cluster.node.get_mom_pid())
        ) - {
            "/dev/null",
            "anon_inode:[signalfd]",
        }
        assert "61001" not in (process / "status").read_text().split("Groups:")[1].split("\n")[0]
        assert int((process / "stat").read_text().split()[5]) != job.session
        assert (process / "cwd").readlink() != cluster.node.mom_priv
        for limit in (resource.RLIMIT_CPU, resource.RLIMIT_FSIZE):
            assert resource.prlimit(pid, limit)[0] == resource.RLIM_INFINITY
