"""Accuracy and cost with a memory cgroup, in QEMU guests whose clock counts instructions.

PBSMEM_BENCH_RUNS sets the runs of each workload, and PBSMEM_BENCH_NEIGHBOURS the other jobs.
"""

import contextlib
import itertools
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from cgroups import CGROUP_VERSIONS
from cost import CHURN_COMMAND, COMPARISON_CASES, WINDOW_S
from exactness import is_within_tolerance
from guest import HOME, Guest
from harness.checks import MIB
from harness.installation import SCRATCH_DIRECTORY
from image import make_disk_image
from kernel import capture_output, get_kernel
from monitors import PRMON_OPTIONS
from table import ResultTable
from workloads import CGROUP_WORKLOADS, Workload, build_standard_workloads

RUN_COUNT = int(os.environ.get("PBSMEM_BENCH_RUNS", "10"))
NEIGHBOUR_COUNT = int(os.environ.get("PBSMEM_BENCH_NEIGHBOURS", "127"))
TOOLS = {"pbsmem": "pbsmem", "raw": "The raw cgroup peak", "polled": "`memory.stat` at 1 s"}
WORKLOADS = build_standard_workloads(100) | CGROUP_WORKLOADS
SHORT_JOB_COUNT = 20
BUSY_SCRIPT = "workload repeat 1000000 [ compute 100 ]"


@contextlib.contextmanager
def open_guest(staging_directory: Path, version: str, ram_mib: int) -> Iterator[Guest]:
    with tempfile.TemporaryDirectory(prefix="pbsmem-guest-", dir=SCRATCH_DIRECTORY) as name:
        directory = Path(name)
        disk = make_disk_image(staging_directory, directory)
        with contextlib.closing(Guest(get_kernel(), disk, directory, ram_mib)) as guest:
            guest.wait_for_prompt()
            guest.run_shell(CGROUP_VERSIONS[version].setup_script)
            yield guest


def measure_reference_tools_mib(guest: Guest, version: str, workload: Workload) -> dict[str, float]:
    """Runs the workload in a new cgroup, since pbsmem resets the mark of its own."""
    mark_file = "memory.peak" if version == "v2" else "memory.max_usage_in_bytes"
    output = guest.run_shell(
        f"""c={CGROUP_VERSIONS[version].roots[0]}/peer; mkdir $c; cd $(mktemp -d)
        (echo 0 >$c/cgroup.procs; sh -c {shlex.quote(workload.script)} >log 2>&1; touch end) &
        until [ -e end ]; do
          awk '/^(anon|rss|shmem) / {{ sum += $2 }} END {{ print sum }}' $c/memory.stat; sleep 1
        done
        wait; cat $c/{mark_file}; rm -f /dev/shm/last
        until rmdir $c 2>/dev/null; do sleep 1; done"""
    )
    *polled_bytes, mark_bytes = map(float, output.split())
    return {"raw": mark_bytes / MIB, "polled": max(polled_bytes, default=0) / MIB}


def measure_peaks(staging_directory: Path, version: str) -> Iterator[tuple[str, str, float]]:
    """Yields the workload, the tool and the peak in MiB of each run."""
    with open_guest(staging_directory, version, ram_mib=2048) as guest:
        for _ in range(NEIGHBOUR_COUNT):
            guest.submit_job("workload hold 1 churn 100000 2")
        for run_index in range(RUN_COUNT):
            # The last run shares the guest's CPU with a job that never sleeps.
            if run_index == RUN_COUNT - 1 and RUN_COUNT > 1:
                guest.submit_job(BUSY_SCRIPT)
            for name, workload in WORKLOADS.items():
                record = guest.run_job(workload.script).record
                guest.run_shell(f"rm -f {HOME}/up /dev/shm/last")
                peak_mib = record["peak_rss_bytes"] / MIB
                qualifier = "at least " * record["peak_is_lower_bound"]
                print(f"{version} {run_index} {name}: {qualifier}{peak_mib:.0f}", file=sys.stderr)
                yield name, "pbsmem", peak_mib
                if run_index == 0:
                    for tool, mib in measure_reference_tools_mib(guest, version, workload).items():
                        yield name, tool, mib


def measure_accuracy(staging_directory: Path) -> ResultTable:
    peaks_mib: dict[tuple[str, str], list[float]] = {}
    get_kernel()
    with ThreadPoolExecutor() as pool:
        results = pool.map(lambda v: list(measure_peaks(staging_directory, v)), CGROUP_VERSIONS)
        for name, tool, peak_mib in itertools.chain.from_iterable(results):
            peaks_mib.setdefault((name, tool), []).append(peak_mib)
    rows: list[dict[str, object]] = []
    for name, workload in WORKLOADS.items():
        row: dict[str, object] = {"name": name, "expected_mib": workload.expected_mib}
        for tool in TOOLS:
            worst_mib = max((abs(p - workload.expected_mib), p) for p in peaks_mib[name, tool])[1]
            is_right = is_within_tolerance(worst_mib, workload.expected_mib)
            row[tool] = f"{worst_mib:.0f}" if is_right else f"**{worst_mib:.0f}**"
        rows.append(row)
    columns = {"Workload": "{name}", "True peak, MiB": "{expected_mib:.0f}"}
    return ResultTable(columns | {title: f"{{{tool}}}" for tool, title in TOOLS.items()}, rows)


def read_cpu_seconds(guest: Guest, *pids: int) -> float:
    """Returns the CPU time of the processes' live threads."""
    files = " ".join(f"/proc/{pid}/task/*/schedstat" for pid in pids)
    return sum(int(row.split()[0]) for row in guest.run_shell(f"cat {files}").splitlines()) / 1e9


def count_system_calls(guest: Guest, *pids: int) -> int:
    """Counts those of the processes' threads over WINDOW_S. Tracing adds to their CPU time."""
    tasks = " ".join(f"/proc/{pid}/task" for pid in pids)
    return int(
        guest.run_shell(
            f"""mount -t tracefs tracefs /sys/kernel/tracing; cd /sys/kernel/tracing
            ls {tasks} | grep '^[0-9]' >set_event_pid; echo 1 >events/raw_syscalls/sys_enter/enable
            sleep {WINDOW_S}; echo 0 >tracing_on
            sed -n 's,.*entries-written: [0-9]*/\\([0-9]*\\).*,\\1,p;/^[^#]/q' trace"""
        )
    )


def stage_prmon(directory: Path) -> None:
    """Copies prmon and its shared libraries to `directory`, which a guest has under /opt."""
    directory.mkdir()
    program = shutil.which("prmon") or "prmon"
    for path in (program, *re.findall(r"=> (/\S+)", capture_output("ldd", program))):
        shutil.copy(path, directory)


def compare_cpu_with_prmon(staging_directory: Path) -> ResultTable:
    cases = {name: [script] for name, script in COMPARISON_CASES.items()}
    cases["128 jobs of 1 process"] = 128 * ["workload hold 16 mark up churn 600 0.5"]
    cases["10,000 processes"] = [f"workload fork 10000 [ {CHURN_COMMAND} 5 ] mark up wait"]
    stage_prmon(staging_directory / "prmon")
    rows = []
    for name, scripts in cases.items():
        with open_guest(staging_directory, "v2", ram_mib=4608) as guest:
            jobs = [guest.submit_job(f"echo $$ >shell; {script}") for script in scripts]
            jobs[-1].wait_for_marker("up")
            prmon_pid = int(
                guest.run_shell(
                    "cd /tmp; LD_LIBRARY_PATH=/opt/prmon /opt/prmon/prmon "
                    f"-p $(cat {HOME}/shell) "
                    f"{shlex.join(PRMON_OPTIONS)} >prmon.log 2>&1 & sleep 10; "
                    "kill -0 $! || { cat prmon.log; exit 1; }; echo $!"
                )
            )
            sampler_pids = guest.get_sampler_pids()
            before = read_cpu_seconds(guest, *sampler_pids), read_cpu_seconds(guest, prmon_pid)
            guest.run_shell(f"sleep {WINDOW_S}")
            cpu_s = read_cpu_seconds(guest, *sampler_pids) - before[0]
            prmon_cpu_s = (read_cpu_seconds(guest, prmon_pid) - before[1]) * len(scripts)
            guest.run_shell(f"kill {prmon_pid}")
            system_call_count = count_system_calls(guest, *sampler_pids)
        rows.append(
            {
                "name": name,
                "pbsmem_ms": 1000 * cpu_s,
                "prmon_ms": 1000 * prmon_cpu_s,
                "ratio": prmon_cpu_s / cpu_s,
                "calls_per_s": system_call_count / WINDOW_S,
                "start_ms": 1000 * before[0],
            }
        )
        print(rows[-1], file=sys.stderr)
    shutil.rmtree(staging_directory / "prmon")
    columns = {
        "Watching": "{name}",
        "pbsmem": "{pbsmem_ms:,.1f}",
        "prmon at 1 s, for each job": "{prmon_ms:,.0f}",
        "Times less": "{ratio:.0f}",
        "System calls a second": "{calls_per_s:,.0f}",
        "pbsmem's start": "{start_ms:,.0f}",
    }
    return ResultTable(columns, rows)


def measure_job_cost(staging_directory: Path) -> ResultTable:
    rows = []
    for name, version in {"none": "v2", "v1": "v1", "v2": "v2"}.items():
        with open_guest(staging_directory, version, ram_mib=512) as guest:
            guest.write_config(job_cgroup="no" if name == "none" else "auto")
            guest.submit_job("sleep 600", request="pvmem=1gb")
            guest.run_shell("sleep 2; : >/var/pbs/hooks.log")
            sampler_pids = guest.get_sampler_pids()
            start_cpu_s = read_cpu_seconds(guest, *sampler_pids)
            for _ in range(SHORT_JOB_COUNT):
                guest.run_job("true", request="pvmem=1gb")
            cpu_s = read_cpu_seconds(guest, *sampler_pids) - start_cpu_s
            durations = guest.run_shell("awk '/ prologue ended / { print $5 }' /var/pbs/hooks.log")
        durations_ms = [1000 * float(seconds) for seconds in durations.split()]
        rows.append(
            {
                "version": name,
                "median_ms": median(durations_ms),
                "longest_ms": max(durations_ms),
                "cpu_ms": 1000 * cpu_s / SHORT_JOB_COUNT,
            }
        )
    columns = {
        "cgroup": "{version}",
        "Median prologue": "{median_ms:.1f} ms",
        "Longest prologue": "{longest_ms:.1f} ms",
        "Sampler CPU for each job": "{cpu_ms:.1f} ms",
    }
    return ResultTable(columns, rows)
