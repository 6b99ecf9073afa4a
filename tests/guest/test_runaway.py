"""A job of many small processes exhausts the node's memory beside a job within its allowance.

`pytest -s` prints each outcome.
"""

import pytest
from harness.checks import MIB

# Each process is below any pvmem and smaller than the neighbour, which the OOM killer would select.
PROCESS_COUNT = 40
NEIGHBOUR_SCRIPT = "workload hold 150 mark up await go read"


def build_unbounded_allocation_script(pause_s, prefix=""):
    return f"{prefix}workload fork {PROCESS_COUNT} [ grow 9 0.25 {pause_s} sleep 1 ] wait"


def run_with_concurrent_job(guest, script, **settings):
    """Returns both jobs, and how many processes the kernel killed."""
    guest.write_config(ram_per_core="100mb", **settings)
    before = guest.count_oom_kills()
    neighbour = guest.submit_job(NEIGHBOUR_SCRIPT, cores=2)
    neighbour.wait_for_marker("up")
    job = guest.run_job(script)
    neighbour.create_marker("go")
    neighbour.wait_for_completion()
    kills = guest.count_oom_kills() - before
    print(f"\nOOM kills: {kills}")
    for name, item in (("runaway", job), ("neighbour", neighbour)):
        record, min_available_bytes = item.record, item.node_record["least_available_bytes"]
        print(
            f"{name}: {record['verdict']}, exit {record['exit_status']}, "
            f"peak {record['peak_rss_bytes'] / MIB:.0f} MiB at {record['peak_rss_at_s']:.1f} s, "
            f"least available {min_available_bytes / MIB:.0f} MiB: "
            f"{' '.join(record['explanation'])}"
        )
    return job, neighbour, kills


def test_oom_killer_kills_concurrent_job_without_policy(guest):
    _, neighbour, kills = run_with_concurrent_job(guest, build_unbounded_allocation_script(0.05))
    assert kills > 0
    assert neighbour.record["verdict"] == "oom_killed"


@pytest.mark.parametrize(
    "script",
    [
        build_unbounded_allocation_script(0.05),
        build_unbounded_allocation_script(0.05, "trap '' TERM; "),
        build_unbounded_allocation_script(0),
        build_unbounded_allocation_script(0, "trap '' TERM; "),
    ],
    ids=["200 MiB a second", "ignoring TERM", "unthrottled", "unthrottled, ignoring TERM"],
)
def test_policy_kills_unbounded_job_before_oom_killer(guest, script):
    job, neighbour, kills = run_with_concurrent_job(guest, script, policy="kill")
    assert kills == 0
    assert neighbour.record["exit_status"] == 0
    assert job.record["verdict"] == "policy_killed"
    assert job.node_record["policy_breach"]["emergency"]


def test_policy_kills_unbounded_job_with_swap_enabled(guest, enabled_swap):
    job, neighbour, kills = run_with_concurrent_job(
        guest, build_unbounded_allocation_script(0.05), policy="kill"
    )
    assert (job.record["verdict"], kills) == ("policy_killed", 0)
    assert neighbour.record["peak_swap_bytes"] == 0


def test_emergency_kill_selects_only_job_with_largest_excess(guest):
    guest.write_config(policy="kill", ram_per_core="50mb", policy_grace="1h")
    before = guest.count_oom_kills()
    slightly_over = guest.submit_job("workload hold 80 mark up await go")
    slightly_over.wait_for_marker("up")
    job = guest.run_job(build_unbounded_allocation_script(0.05))
    guest.run_shell("usleep 500000")
    slightly_over.create_marker("go")
    assert job.record["verdict"] == "policy_killed"
    assert slightly_over.wait_for_completion().record["exit_status"] == 0
    assert guest.count_oom_kills() == before


def test_policy_kills_two_concurrent_unbounded_jobs(guest):
    guest.write_config(policy="kill", ram_per_core="100mb")
    before = guest.count_oom_kills()
    neighbour = guest.submit_job(NEIGHBOUR_SCRIPT, cores=2)
    neighbour.wait_for_marker("up")
    jobs = [
        guest.submit_job(build_unbounded_allocation_script(0.1, "workload await both; "))
        for _ in range(2)
    ]
    neighbour.create_marker("both")
    assert [job.wait_for_completion().record["verdict"] for job in jobs] == ["policy_killed"] * 2
    neighbour.create_marker("go")
    assert neighbour.wait_for_completion().record["exit_status"] == 0
    assert guest.count_oom_kills() == before
