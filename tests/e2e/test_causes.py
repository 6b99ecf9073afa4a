"""The verdict for jobs whose refused allocations the kernel reports."""

import json
import os
from pathlib import Path

import pytest
from harness.checks import GIB, MIB, wait_until
from harness.cluster import Cluster
from harness.job import Job

PYTHON = "/usr/bin/python3"
# Retries a refused mmap forever, as OpenBLAS does.
RETRY_LOOP = """import ctypes, os, threading, time
threading.Thread(target=time.sleep, args=[600], daemon=True).start()
start, malloc = time.monotonic(), ctypes.CDLL(None).malloc
while not malloc(ctypes.c_size_t(1 << 30)):
    if start and time.monotonic() - start > 3: start = os.close(os.open("retrying", os.O_CREAT))
"""


@pytest.fixture(name="traced_cluster")
def create_traced_cluster(cluster: Cluster) -> Cluster:
    if (
        cluster.run_job("true", resources="pvmem=1gb").record["nodes"][0]["allocation_failures"]
        is None
    ):
        pytest.skip("needs tracefs and perf events")
    return cluster


def run_python(
    cluster: Cluster, source: str, resources: str = "pvmem=500mb", **options: object
) -> Job:
    (cluster.workdir / "job.py").write_text(source)
    return cluster.run_job(f"{PYTHON} job.py", resources=resources, **options)


def get_explanation(job: Job) -> str:
    return " ".join(job.record["explanation"])


@pytest.mark.parametrize(
    "source",
    [
        """import logging; logging.basicConfig(filename="log")
try: bytearray(1300 << 20)
except MemoryError: logging.exception("fit"); exit(1)""",
        """import subprocess, sys
subprocess.run([sys.executable, "-c", "bytearray(1300 << 20)"], capture_output=True)""",
        """import ctypes
ctypes.memset(ctypes.CDLL(None).malloc(ctypes.c_size_t(1300 << 20)), 0, 1)""",
        """try: bytearray(1300 << 20)
except MemoryError: exit("[0]PETSC ERROR: Memory requested 1363148800")""",
        "import multiprocessing; multiprocessing.Pool(2).map(bytearray, [1300 << 20] * 2)",
    ],
    ids=["logged", "captured", "null-pointer", "own-wording", "pool-worker"],
)
def test_refusal_is_found_without_known_message(traced_cluster: Cluster, source: str) -> None:
    job = run_python(traced_cluster, source)
    assert job.record["verdict"] == "limit_hit", job.stdout
    assert "out of memory: python3 reached" in job.report.lower()
    assert "refused 1.3 GiB" in job.report
    assert job.record["recommended_request"]["pvmem_bytes"] > 1500 * MIB


@pytest.mark.parametrize("tracing", ["auto", "no"])
def test_refusal_in_middle_of_long_log(cluster: Cluster, rscript_path: str, tracing: str) -> None:
    cluster.write_config(trace_allocations=tracing)
    script = f"seq 30000 >&2; {rscript_path} -e 'x<-runif(2e8)'; seq 60000 >&2"
    job = cluster.run_job(script, resources="pvmem=1gb")
    assert job.record["verdict"] == "limit_hit" and "refused 1.5 GiB" in job.report
    assert "cannot allocate vector of size 1.5 Gb" in job.report
    assert tracing == "auto" or job.record["nodes"][0]["allocation_failures"] is None


@pytest.mark.parametrize(
    ("source", "expected_text"),
    [
        (
            "print('a.cpp:3:1: warning: may throw std::bad_alloc'); open('no')",
            "Nothing points to memory",
        ),
        (
            "exit('Error: cannot allocate vector of size 7.5 Gb')",
            "the kernel refused no allocation",
        ),
        ("exit('mlock: Cannot allocate memory')", "locked-memory limit"),
        ("import os; os._exit(174)", "ulimit -s"),
        (
            "exit('SOLUTION: re-run STAR with at least --limitBAMsortRAM 9')",
            "its own memory setting",
        ),
        (
            "exit('[bwt_restore_bwt] Failed to allocate 18446744073709551576 bytes')",
            "No machine has that",
        ),
        (
            "exit('OOM when allocating tensor on device:GPU:0 by allocator GPU_0_bfc')",
            "GPU's own memory",
        ),
        (
            "exit('bus error. This might be caused by insufficient shared memory (shm).')",
            "/dev/shm",
        ),
        (
            "import ctypes, json, sys; sys.setrecursionlimit(10**8); json.loads('[' * 10**7)",
            "overflowed its stack",
        ),
    ],
    ids=["warning", "quote", "mlock", "ifort", "own-limit", "overflow", "gpu", "shm", "stack"],
)
def test_non_memory_cause_produces_no_recommendation(
    traced_cluster: Cluster, source: str, expected_text: str
) -> None:
    job = run_python(traced_cluster, source)
    assert (job.record["verdict"], job.record["suggested_request"]) == ("failed_other", None)
    assert expected_text in get_explanation(job) and "Out of memory:" not in job.report


def test_echoed_comment_is_not_classified_as_refusal(
    traced_cluster: Cluster, rscript_path: str
) -> None:
    (traced_cluster.workdir / "a.R").write_text("# cannot allocate vector of size 7.5 Gb\n")
    job = traced_cluster.run_job("R CMD BATCH --no-save a.R", resources="pvmem=1gb")
    # Other tests' tmpfs files can make any peak on this host a lower bound.
    note_codes = {note["code"] for note in job.record["notes"]} - {"lower_bound"}
    assert (job.record["verdict"], note_codes) == ("fit", set())


def test_nonfatal_refusal_is_reported_and_probing_is_ignored(traced_cluster: Cluster) -> None:
    job = run_python(
        traced_cluster, "try: bytearray(6 << 30)\nexcept MemoryError: pass", "pvmem=4gb"
    )
    assert (job.record["verdict"], job.record["suggested_request"]) == ("fit", None)
    assert "6.0 GiB" in job.record["explanation"][0]
    assert [note["code"] for note in job.record["notes"]] == ["allocation_refused"]

    job = traced_cluster.run_job("seq 1000 | sort -S 1G >/dev/null", resources="pvmem=100mb")
    assert job.record["nodes"][0]["allocation_failures"]
    assert "allocation_refused" not in json.dumps(job.record) and job.record["verdict"] == "fit"


def test_unrelated_error_after_handled_refusal_is_not_limit_hit(traced_cluster: Cluster) -> None:
    job = run_python(
        traced_cluster, "try: bytearray(1 << 30)\nexcept MemoryError: pass\nopen('no')"
    )
    assert (job.record["verdict"], job.record["suggested_request"]) == ("failed_other", None)
    assert "allocation_refused" in [note["code"] for note in job.record["notes"]]


def test_oversized_reservation_produces_no_limit_increase(traced_cluster: Cluster) -> None:
    job = run_python(traced_cluster, "import mmap; mmap.mmap(-1, 60 << 40, prot=0)")
    assert "reserves more than a limit can allow" in get_explanation(job)
    assert (job.record["verdict"], job.record["suggested_request"]) == ("limit_hit", None)


def test_failing_command_is_reported_without_exposing_arguments(traced_cluster: Cluster) -> None:
    hold = "import sys, time; held = bytearray(int(sys.argv[1]) << 20); time.sleep(1)\n"
    (traced_cluster.workdir / "load.py").write_text(hold)
    (traced_cluster.workdir / "fit.py").write_text(hold + "bytearray(1000 << 20)")
    script = f"{PYTHON} load.py 300; {PYTHON} fit.py 100 --password hunter2"
    job = traced_cluster.run_job(script, resources="pvmem=1gb")
    command = "python3 fit.py 100 --password ***"
    assert job.record["explanation"][2].endswith(command)
    load, fit = job.record["nodes"][0]["steps"]
    assert [(step["command"], step["exit_status"]) for step in (load, fit)] == [
        ("python3 load.py 300", 0),
        (command, 1),
    ]
    assert load["end_s"] <= fit["start_s"] + 0.1 and fit["peak_rss_bytes"] < 150 * MIB
    (failure,) = job.record["nodes"][0]["allocation_failures"]
    assert failure["command"] == command and failure["vmem_bytes"] < 150 * MIB
    assert 1000 * MIB <= failure["size_bytes"] < GIB
    assert "hunter2" not in json.dumps(job.record) + job.stdout
    assert "fit.py" not in json.dumps(job.read_ledger_line()) + "".join(traced_cluster.node.syslog)


def test_retry_loop_causes_no_stall_or_lost_refusal(traced_cluster: Cluster) -> None:
    (traced_cluster.workdir / "retry.py").write_text(RETRY_LOOP)
    retrying = traced_cluster.submit_job(f"taskset -c 0 {PYTHON} retry.py", resources="pvmem=500mb")
    retrying.wait_for_marker("retrying")
    script = f"taskset -c 0 {PYTHON} -c 'bytearray(700 << 20)' 2>/dev/null"
    neighbour = traced_cluster.run_job(script, resources="pvmem=500mb")
    retrying.delete_job()
    assert neighbour.record["verdict"] == "limit_hit" and "700 MiB" in neighbour.report
    assert not neighbour.record["nodes"][0]["trace_incomplete"]
    assert retrying.wait_for_completion().record["verdict"] == "limit_hit", retrying.stdout
    assert "stalled" in retrying.report and "2 threads" in retrying.report


def test_refusal_in_interactive_job(traced_cluster: Cluster) -> None:
    script = f"{PYTHON} -c 'bytearray(1 << 30)'; true"
    job = traced_cluster.run_job(script, resources="pvmem=500mb", interactive=True)
    assert job.record["verdict"] == "limit_hit"


def test_perf_events_are_open_only_while_job_has_limit(traced_cluster: Cluster) -> None:
    def has_perf_events() -> bool:
        pids = traced_cluster.node.list_pids("pbsmem-sampler")
        links = [os.path.realpath(fd) for pid in pids for fd in Path(f"/proc/{pid}/fd").iterdir()]
        return any("perf_event" in link for link in links)

    unlimited = traced_cluster.submit_job("workload await end")
    limited = traced_cluster.submit_job("workload await go", resources="pvmem=1gb")
    wait_until(has_perf_events, "the sampler's perf events")
    limited.create_marker("go")
    assert limited.wait_for_completion().record["nodes"][0]["allocation_failures"] == []
    wait_until(lambda: not has_perf_events(), "the perf events to close")
    unlimited.create_marker("end")
    assert unlimited.wait_for_completion().record["nodes"][0]["allocation_failures"] is None
