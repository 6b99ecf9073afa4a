"""The peak that each tool reports for workloads whose peak is known. All watch the same run."""

import shlex
import shutil
from pathlib import Path

from harness.checks import MIB
from harness.cluster import Cluster
from monitors import run_prmon
from table import ResultTable
from workloads import Workload, build_standard_workloads

RUNS = 3
TOOLS = {"pbsmem": "pbsmem", "prmon": "prmon at 1 s", "time": "GNU time"}


def is_within_tolerance(peak_mib: float, expected_mib: float) -> bool:
    return abs(peak_mib - expected_mib) <= 0.02 * expected_mib + 10


def measure_peaks_mib(cluster: Cluster, workload: Workload) -> dict[str, float]:
    timed_command = shlex.join(
        [shutil.which("time"), "-f%M", "-o", "kib", "sh", "-c", workload.script]
    )
    # The pause lets prmon start, as it would have if it had run the command itself.
    job = cluster.submit_job(f"rm -f up; sleep 0.05; exec {timed_command}")
    with run_prmon(job.session) as prmon_process:
        job.wait_for_completion()
    assert job.status == 0, job.stderr
    return {
        "pbsmem": job.record["peak_rss_bytes"] / MIB,
        "prmon": prmon_process.peak_mib,
        "time": int((job.workdir / "kib").read_text()) / 1024,
    }


def measure_accuracy(staging_directory: Path) -> ResultTable:
    rows = []
    with Cluster(staging_directory) as cluster:
        for name, workload in build_standard_workloads(400).items():
            expected_mib = workload.expected_mib
            runs = [measure_peaks_mib(cluster, workload) for _ in range(RUNS)]
            row = {"name": name, "truth": f"{expected_mib:.0f}", "peaks_mib": runs}
            for tool in TOOLS:
                worst = max(
                    (run[tool] for run in runs), key=lambda peak, t=expected_mib: abs(peak - t)
                )
                row[tool] = (
                    f"{worst:.0f}"
                    if is_within_tolerance(worst, expected_mib)
                    else f"**{worst:.0f}**"
                )
                row[f"{tool}_right"] = sum(
                    is_within_tolerance(run[tool], expected_mib) for run in runs
                )
            rows.append(row)
    total = {t: f"{sum(row[f'{t}_right'] for row in rows)} of {RUNS * len(rows)}" for t in TOOLS}
    rows.append({"name": "Runs within 2% + 10 MiB", "truth": ""} | total)
    columns = {"Workload": "{name}", "True peak, MiB": "{truth}"}
    return ResultTable(columns | {title: f"{{{tool}}}" for tool, title in TOOLS.items()}, rows)
