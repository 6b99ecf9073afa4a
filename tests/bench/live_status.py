"""The latency of `pbsmem top`, and the sampler's CPU time for queries and metrics."""

import time
from pathlib import Path
from statistics import median

from harness.cluster import Cluster
from monitors import read_cpu_seconds
from table import ResultTable

JOB_COUNT = 128
WINDOW_S = 20


def measure_window(cluster: Cluster, polls_top: bool) -> dict[str, float | str]:
    pids = cluster.node.get_sampler_pids()
    start_cpu_s, start_s = read_cpu_seconds(*pids), time.monotonic()
    latencies_s = []
    for _ in range(WINDOW_S):
        before_s = time.monotonic()
        if polls_top:
            cluster.node.run_command(cluster.prefix / "bin/pbsmem", "top")
        latencies_s.append(time.monotonic() - before_s)
        time.sleep(1)
    cpu_share = (read_cpu_seconds(*pids) - start_cpu_s) / (time.monotonic() - start_s)
    top_time = f"{1000 * median(latencies_s):.0f} ms" if polls_top else ""
    return {"percent": 100 * cpu_share, "top_time": top_time}


def measure_live_status(staging_directory: Path) -> ResultTable:
    """The latency includes nsenter and the start of the process."""
    with Cluster(staging_directory) as cluster:
        for _ in range(JOB_COUNT):
            cluster.submit_job("workload hold 2 sleep 600", resources="mem=100mb")
        time.sleep(5)
        rows = [{"case": "No queries", **measure_window(cluster, polls_top=False)}]
        rows.append({"case": "top each second", **measure_window(cluster, polls_top=True)})
        cluster.write_config(metrics_file=str(cluster.root / "pbsmem.prom"))
        time.sleep(10)
        rows.append({"case": "metrics_file", **measure_window(cluster, polls_top=False)})
    columns = {
        f"{JOB_COUNT} idle jobs": "{case}",
        "Sampler CPU": "{percent:.3f}%",
        "Median time in top": "{top_time}",
    }
    return ResultTable(columns, rows)
