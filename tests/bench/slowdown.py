"""The runtime overhead of monitoring a job."""

import contextlib
import math
from pathlib import Path
from statistics import mean, median, stdev

from harness.cluster import Cluster
from monitors import run_prmon
from table import ResultTable

# Each job times what follows its first mark. In a virtual machine the time to touch pages that have
# lain free varies severalfold, so the second job reuses the same few.
JOBS = {
    "Computes": "hold 100 mark times compute 500",
    "Holds 1 GiB; maps and unmaps 4 GiB in 64 pieces": (
        "hold 1024 spike 64 0 mark times repeat 64 [ hold 64 free ]"
    ),
    "Forks 10,000 times": "mark times repeat 10000 [ fork 1 [ exit 0 ] wait ]",
}
MONITORS = ("nothing", "pbsmem", "prmon")
ROUNDS = 9
STUDENT_T = 2.306  # 95%, for ROUNDS - 1 degrees of freedom


def measure_runtime_s(staging_directory: Path, commands: str, monitor_name: str) -> float:
    """On a fresh node each time: an idle sampler would still have the kernel send it events."""
    with Cluster(staging_directory, hooks=monitor_name == "pbsmem") as cluster:
        job = cluster.submit_job(f"workload sleep 0.05 {commands} mark times")
        with run_prmon(job.session) if monitor_name == "prmon" else contextlib.nullcontext():
            job.wait_for_completion()
        _, start, _, end = (job.workdir / "times").read_text().split()
    return float(end) - float(start)


def measure_slowdown(staging_directory: Path) -> ResultTable:
    rows = []
    for name, commands in JOBS.items():
        times: dict[str, list[float]] = {monitor_name: [] for monitor_name in MONITORS}
        for round_index in range(ROUNDS):
            # Each goes first, second and last equally often.
            for index in range(len(MONITORS)):
                monitor_name = MONITORS[(round_index + index) % len(MONITORS)]
                times[monitor_name].append(
                    measure_runtime_s(staging_directory, commands, monitor_name)
                )
        row = {"name": name, "alone_s": median(times["nothing"]), "times_s": times}
        for monitor_name in MONITORS[1:]:
            pairs = zip(times[monitor_name], times["nothing"], strict=True)
            slower = [100 * math.log(monitored_s / baseline_s) for monitored_s, baseline_s in pairs]
            row[f"{monitor_name}_percent"] = mean(slower)
            row[f"{monitor_name}_noise"] = STUDENT_T * stdev(slower) / math.sqrt(ROUNDS)
        rows.append(row)
    columns = {
        "The job": "{name}",
        "Unwatched": "{alone_s:.2f} s",
        "With pbsmem": "{pbsmem_percent:+.1f}% ± {pbsmem_noise:.1f}",
        "With prmon at 1 s": "{prmon_percent:+.1f}% ± {prmon_noise:.1f}",
    }
    return ResultTable(columns, rows)
