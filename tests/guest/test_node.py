"""Tests that need a kernel of their own: OOM killer, swap, huge pages and root's capabilities."""

import re

import pytest
from guest import MOM_COMMAND, RAM_MIB
from harness.checks import MIB, assert_value_within_tolerance

CAP_SYS_RESOURCE = 24
OOM_WORKLOAD = f"workload grow {2 * RAM_MIB} 64 0"


def test_oom_kill_is_reported_only_for_victim_job(guest):
    other_job = guest.submit_job("workload hold 20 mark up await go raise 9")
    other_job.wait_for_marker("up")
    job = guest.run_job(OOM_WORKLOAD)
    assert job.record["verdict"] == "oom_killed"
    assert job.node_record["oom_kill"]["program"] == "workload"
    assert not job.node_record["oom_kill"]["by_cgroup"]
    assert RAM_MIB / 2 < job.record["peak_rss_bytes"] / MIB < RAM_MIB

    other_job.create_marker("go")
    assert other_job.wait_for_completion().record["verdict"] == "failed_other"
    assert other_job.node_record["oom_kill"] is None


def test_run_distinguishes_oom_kill_from_sigkill(guest):
    assert guest.run_standalone_job(OOM_WORKLOAD)["verdict"] == "oom_killed"
    # The oom_kill counter also rises during this run, but for an unrelated process.
    guest.run_shell(
        f"(workload await /tmp/up; {OOM_WORKLOAD} || sleep 2; touch /tmp/go) >/dev/null 2>&1 &"
    )
    killed = guest.run_standalone_job("workload mark /tmp/up await /tmp/go raise 9")
    assert killed["verdict"] == "failed_other"


def test_swapped_pages_count_as_unreclaimable_memory(guest, enabled_swap):
    job = guest.run_job(f"workload hold {RAM_MIB} sleep 0.5")
    assert job.record["exit_status"] == 0
    assert_value_within_tolerance(job.record["peak_held_bytes"], RAM_MIB)
    assert job.record["peak_swap_bytes"] > 50 * MIB
    assert job.record["peak_rss_bytes"] < (RAM_MIB - 50) * MIB
    assert "swapped" in [note["code"] for note in job.record["notes"]]


@pytest.fixture(name="reserved_huge_pages")
def reserve_huge_pages(guest):
    guest.run_shell("echo 3 >/proc/sys/vm/drop_caches; echo 40 >/proc/sys/vm/nr_hugepages")
    yield
    guest.run_shell("echo 0 >/proc/sys/vm/nr_hugepages")


@pytest.mark.parametrize("next_commands", ["sleep 0.3", "fork 3 [ read sleep 0.5 ] wait"])
def test_hugetlb_pages_are_counted_once(guest, reserved_huge_pages, next_commands):
    job = guest.run_job(f"workload hold 20 huge 60 {next_commands}")
    assert job.record["exit_status"] == 0
    assert_value_within_tolerance(job.record["peak_rss_bytes"], 80)
    assert_value_within_tolerance(job.record["peak_held_bytes"], 80)


def test_transparent_huge_pages_are_counted_once(guest):
    setting = "/sys/kernel/mm/transparent_hugepage/enabled"
    guest.run_shell(f"echo always >{setting}")
    job = guest.run_job("workload hold 60 fork 2 [ sleep 0.5 ] wait")
    faults = guest.run_shell(f"echo never >{setting}; grep thp_fault_alloc /proc/vmstat")
    assert int(faults.split()[1]) > 20
    assert_value_within_tolerance(job.record["peak_rss_bytes"], 60)


def test_oom_protection_applies_to_sampler_and_not_to_mailer(guest):
    guest.write_config(
        "[queue.trial]\npolicy = warn", policy="kill", ram_per_core="20mb", policy_grace="100ms"
    )
    job = guest.submit_job("cat /proc/self/oom_score_adj >adj; workload await go")
    warned = guest.submit_job("workload hold 30 await go", queue="trial")
    guest.wait_until("ls /tmp/mail.* >/dev/null 2>&1")
    for pid in guest.get_sampler_pids():
        assert guest.run_shell(f"cat /proc/{pid}/oom_score_adj") == "-1000"
    worker = guest.run_shell(f"cat /proc/{guest.get_sampler_pids()[1]}/status")
    locked_kib, resident_kib = (
        int(re.search(rf"{key}:\s*(\d+)", worker)[1]) for key in ("VmLck", "VmRSS")
    )
    assert 0.9 * resident_kib < locked_kib < 32 * 1024
    mail = " ".join(guest.run_shell("cat /tmp/mail.*").split())
    assert mail.startswith("oom_score_adj: 0 nice: 0 VmLck: 0 kB")
    assert guest.run_shell("cat /home/alice/adj") == "0"
    job.create_marker("go")
    assert (
        job.wait_for_completion().record["exit_status"]
        == warned.wait_for_completion().record["exit_status"]
        == 0
    )


@pytest.mark.parametrize(
    ("request_", "mom_config"),
    [("pvmem=1gb", ""), ("pvmem=1gb", "$ignvmem true"), ("pvmem=1gb,mem=3gb", "")],
)
def test_pvmem_limit_applies_to_script_and_tasks(guest, request_, mom_config):
    guest.run_shell(f"echo '{mom_config}' >/var/pbs/mom_priv/config")
    # The sampler lowers a limit set after the prologue, or in a task, at its first sample.
    delayed_command = "/opt/bin/workload sleep 0.3 limit"
    script = f"{delayed_command}; {MOM_COMMAND} spawn $PBS_JOBID {delayed_command}"
    job = guest.run_job(script, cores=4, request=request_)
    guest.run_shell("rm /var/pbs/mom_priv/config")
    capabilities = guest.run_shell(
        f"grep CapEff /proc/{guest.get_sampler_pids()[1]}/status"
    ).split()[1]
    assert int(capabilities, 16) >> CAP_SYS_RESOURCE & 1
    assert job.report.count(f"limit {1 << 30} {1 << 30}") == 2
    assert job.record["limits"]["address_space_bytes"] == 1 << 30
