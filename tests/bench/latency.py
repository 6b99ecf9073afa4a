"""How long the MOM waits for each hook, from its fork to its exit, with the sampler running."""

import shutil
from pathlib import Path
from statistics import median

from harness.cluster import Cluster, MockJob
from harness.node import HookRun
from table import ResultTable

SHORT, SHORT_JOBS = "workload hold 20 sleep 0.1", 100
LONG_JOBS = 9
# At this interval the timeline is nearly full, as after days at the default, and not yet thinned.
LONG_INTERVAL, LONG_S = "40ms", 38
LOG_MIB = 64
VERBOSE_SCRIPT = f"yes 'step 1200 of 9000: residual 1.5e-07, memory in use' | head -c {LOG_MIB}M"


def measure_hook_latency(staging_directory: Path) -> ResultTable:
    with (
        Cluster(staging_directory, hooks=False) as baseline_cluster,
        Cluster(staging_directory) as cluster,
    ):
        shutil.copy("/bin/true", baseline_cluster.node.mom_priv / "prologue")
        cluster.write_config(f"[queue.long]\ninterval = {LONG_INTERVAL}\n")
        options = {"resources": "pvmem=1gb"}
        first = cluster.submit_job("sleep 600", **options)
        script = f"{VERBOSE_SCRIPT}; workload hold 20 mark $PBS_JOBID sleep {LONG_S}"
        long = [cluster.submit_job(script, queue="long", **options) for _ in range(LONG_JOBS)]
        for job in long:
            job.wait_for_marker(job.id)
        # Alternately, so that both hooks run under the same load.
        idle, short = [], []
        for _ in range(SHORT_JOBS):
            idle.append(baseline_cluster.run_job(SHORT, **options))
            short.append(cluster.run_job(SHORT, **options))
        timeline = median(
            len(job.wait_for_completion().record["nodes"][0]["timeline"]["rss_bytes"])
            for job in long
        )
        runs = cluster.node.read_hook_runs()
        idle_runs = baseline_cluster.node.read_hook_runs()

    def build_row(
        name: str, hook: str, jobs: list[MockJob], runs: list[HookRun] = runs
    ) -> dict[str, object]:
        ids = {job.id for job in jobs}
        durations_ms = [
            1000 * run.seconds for run in runs if run.name == hook and run.job_id in ids
        ]
        return {
            "name": name,
            "runs": len(durations_ms),
            "median_ms": median(durations_ms),
            "longest_ms": max(durations_ms),
        }

    rows = [
        build_row("`/bin/true` as the prologue", "prologue", idle, idle_runs),
        build_row("Prologue", "prologue", short),
        build_row("Prologue that starts the sampler", "prologue", [first]),
        build_row("Epilogue of a short job", "epilogue", short),
        build_row(
            f"Epilogue with {timeline} timeline rows and a {LOG_MIB} MiB log", "epilogue", long
        ),
    ]
    columns = {
        "Hook": "{name}",
        "Runs": "{runs}",
        "Median": "{median_ms:.1f} ms",
        "Longest": "{longest_ms:.1f} ms",
    }
    return ResultTable(columns, rows)
