"""The kretprobe, which needs a kernel with kprobes."""

from guest import SAMPLER_PID_FILE
from harness.checks import MIB

READ_PROBES = (
    "unshare -m sh -c 'mount -t tracefs none /sys/kernel/tracing; "
    "cat /sys/kernel/tracing/kprobe_events'"
)


def test_kretprobe_reports_refusal_and_is_removed(guest):
    script = "workload mark up await go; workload hold 20 sleep 1 hold 300"
    job = guest.submit_job(script, request="pvmem=200mb")
    job.wait_for_marker("up")
    assert "pbsmem/may_expand_vm" in guest.run_shell(READ_PROBES)
    job.create_marker("go")
    assert job.wait_for_completion().record["verdict"] == "limit_hit", job.node_record
    (failure,) = job.node_record["allocation_failures"]
    assert (failure["program"], failure["size_bytes"] // MIB) == ("workload", 300)
    guest.wait_until(f'[ -z "$({READ_PROBES})" ]')


def test_epilogue_removes_kretprobe_of_killed_sampler(guest):
    job = guest.submit_job("workload mark up await go", request="pvmem=200mb")
    job.wait_for_marker("up")
    guest.wait_until(f'[ -n "$({READ_PROBES})" ]')
    pids = " ".join(map(str, guest.get_sampler_pids()))
    guest.run_shell(f"kill -STOP {pids}; kill -KILL {pids}; rm {SAMPLER_PID_FILE}")
    job.create_marker("go")
    job.wait_for_completion()
    assert "pbsmem" not in guest.run_shell(READ_PROBES)


def test_kretprobe_reports_nothing_for_job_within_limit(guest):
    job = guest.run_job("workload hold 150; exit 1", request="pvmem=200mb")
    assert (job.record["verdict"], job.node_record["allocation_failures"]) == ("failed_other", [])
