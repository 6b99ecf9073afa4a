"""The sampler's CPU time and memory, from its start, under the real hooks and default settings."""

import time
from pathlib import Path
from statistics import median
from typing import Any

from harness.checks import MIB
from harness.cluster import Cluster, MockJob
from monitors import read_cpu_seconds, read_private_mib, run_prmon
from table import ResultTable

WINDOW_S = 20
SHORT_JOB_COUNT = 100
# Each process wakes and faults a few pages in every period, until the job is deleted.
CHURN_COMMAND = "churn 600"
COMPARISON_CASES = {
    "1 process of 4 GiB": f"workload hold 4096 mark up {CHURN_COMMAND} 0.05",
    "64 processes of 50 MiB": (
        f"workload fork 64 [ hold 50 meet 64 mark up {CHURN_COMMAND} 0.05 ] wait"
    ),
    "1,000 small processes": (f"workload fork 1000 [ hold 1 {CHURN_COMMAND} 0.5 ] mark up wait"),
}
FORK_LOOP_SCRIPT = "sh -c 'while :; do workload exit 0; done'"
# The script, the number of such jobs, and the seconds in which to see several settled samples.
LOAD_CASES = {
    "1 job of 64 processes": (f"workload fork 64 [ hold 5 {CHURN_COMMAND} 0.05 ] wait", 1, 10),
    "128 jobs of 1 process": (f"workload hold 16 {CHURN_COMMAND} 0.05", 128, 10),
    "1 job of 10,000 processes": (f"workload fork 10000 [ {CHURN_COMMAND} 5 ] wait", 1, 30),
    "A shell loop that starts processes": (FORK_LOOP_SCRIPT, 1, 10),
    "Two such loops": (f"{FORK_LOOP_SCRIPT} & {FORK_LOOP_SCRIPT}", 1, 10),
}


def finish_jobs(jobs: list[MockJob]) -> list[dict[str, Any]]:
    for job in jobs:
        job.delete_job()
    return [job.wait_for_completion().record for job in jobs]


def get_median_interval_ms(records: list[dict[str, Any]]) -> float:
    return 1000 * median(record["nodes"][0]["interval_s"] for record in records)


def get_steady_interval_ms(record: dict[str, Any]) -> float:
    """The record's own mean includes the quick samples of a job that is growing."""
    times = record["nodes"][0]["timeline"]["elapsed_s"]
    return 1000 * WINDOW_S / sum(elapsed_s > times[-1] - WINDOW_S for elapsed_s in times)


def compare_cpu_with_prmon(staging_directory: Path) -> ResultTable:
    rows = []
    for name, script in COMPARISON_CASES.items():
        with Cluster(staging_directory) as cluster:
            job = cluster.submit_job(script)
            with run_prmon(job.session) as prmon_process:
                sampler = cluster.node.get_sampler_pids()
                job.wait_for_marker("up")
                time.sleep(1)
                pbsmem_startup_s, baseline_startup_s = (
                    read_cpu_seconds(*sampler),
                    read_cpu_seconds(prmon_process.pid),
                )
                time.sleep(WINDOW_S)
                pbsmem_result, baseline_result = (
                    read_cpu_seconds(*sampler) - pbsmem_startup_s,
                    read_cpu_seconds(prmon_process.pid) - baseline_startup_s,
                )
            records = finish_jobs([job])
        rows.append(
            {
                "name": name,
                "pbsmem_ms": 1000 * pbsmem_result,
                "interval_ms": get_steady_interval_ms(records[0]),
                "peak_mib": records[0]["peak_rss_bytes"] / MIB,
                "prmon_ms": 1000 * baseline_result,
                "prmon_peak_mib": prmon_process.peak_mib,
                "ratio": baseline_result / pbsmem_result,
                "start_ms": 1000 * pbsmem_startup_s,
                "ratio_with_start": (baseline_result + baseline_startup_s)
                / (pbsmem_result + pbsmem_startup_s),
            }
        )
    columns = {
        "Watching": "{name}",
        "pbsmem": "{pbsmem_ms:,.0f} ms",
        "Its interval": "{interval_ms:,.0f} ms",
        "prmon at 1 s": "{prmon_ms:,.0f} ms",
        "Times less": "{ratio:.1f}",
        "pbsmem's start": "{start_ms:,.0f} ms",
        "Times less, with both starts": "{ratio_with_start:.1f}",
    }
    return ResultTable(columns, rows)


def measure_load_case(
    staging_directory: Path, script: str, count: int, steady_state_s: int
) -> dict[str, Any]:
    with Cluster(staging_directory) as cluster:
        start = time.monotonic()
        jobs = [cluster.submit_job(script)]
        sampler = cluster.node.get_sampler_pids()
        jobs += [cluster.submit_job(script) for _ in range(count - 1)]
        readings, private = [], []
        for _ in range(WINDOW_S + steady_state_s):
            time.sleep(1)
            readings.append((time.monotonic(), read_cpu_seconds(*sampler)))
            private.append(read_private_mib(*sampler))
        records = finish_jobs(jobs)
    (middle, middle_cpu), (end, end_cpu) = readings[WINDOW_S - 1], readings[-1]
    return {
        "processes": sum(p["processes"] for r in records for p in r["nodes"][0]["programs"]),
        "percent": 100 * middle_cpu / (middle - start),
        "settled_percent": 100 * (end_cpu - middle_cpu) / (end - middle),
        "interval_ms": get_median_interval_ms(records),
        "private_mib": max(private),
    }


def measure_under_load(staging_directory: Path) -> ResultTable:
    rows = [
        {"name": name} | measure_load_case(staging_directory, *load)
        for name, load in LOAD_CASES.items()
    ]
    columns = {
        "On the node": "{name}",
        "Processes seen": "{processes:,}",
        f"CPU in the first {WINDOW_S} s": "{percent:.2f}%",
        "CPU after that": "{settled_percent:.2f}%",
        "Interval": "{interval_ms:,.0f} ms",
        "Private memory": "{private_mib:.1f} MiB",
    }
    return ResultTable(columns, rows)


def measure_job_cost(staging_directory: Path) -> ResultTable:
    rows = []
    with Cluster(staging_directory) as cluster:
        cluster.submit_job("sleep 600", resources="pvmem=1gb")
        time.sleep(2)
        sampler = cluster.node.get_sampler_pids()
        for script in ("true", "workload hold 20 sleep 0.1"):
            start_cpu_s = read_cpu_seconds(*sampler)
            for _ in range(SHORT_JOB_COUNT):
                cluster.run_job(script, resources="pvmem=1gb")
            cpu_s = read_cpu_seconds(*sampler) - start_cpu_s
            rows.append({"script": script, "cpu_ms": 1000 * cpu_s / SHORT_JOB_COUNT})
    return ResultTable({"Job": "`{script}`", "Sampler CPU for each job": "{cpu_ms:.1f} ms"}, rows)
