"""Follows pbsmem's advice on a real scheduler until each job succeeds, and prints a table.

Run it as a user on a submit host, in a directory that the nodes share. pbsmem must be installed on
the nodes. Each edit is made only on the line that the record names. Exits 1 if qsub refuses
any advice, or if a job never succeeds.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Record = dict[str, Any]

MAX_RESUBMISSIONS = 3
JOB_TIMEOUT_S = 900
MEMORY_DEATHS = {"limit_hit", "oom_killed", "scheduler_killed", "policy_killed"}

# Each needs about 400 MiB on a node, and fails if any of its processes does.
PROGRAM = """
import os, sys, threading, time
shape, seconds = sys.argv[1], float(sys.argv[2])
blocks = []
def hold_memory(mib):
    blocks.append(bytearray(b"x") * (mib << 20))
threading.excepthook = lambda error: (sys.__excepthook__(*error[:3]), os._exit(1))
if shape == "threaded":
    threads = [threading.Thread(target=hold_memory, args=(100,)) for _ in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
elif shape == "forking":
    hold_memory(100)
    for _ in range(3):
        if os.fork() == 0:
            hold_memory(100)
            time.sleep(seconds)
            os._exit(0)
    sys.exit(any([os.wait()[1] for _ in range(3)]))
else:
    hold_memory(400)
time.sleep(seconds)
"""


@dataclass(frozen=True)
class BenchmarkCase:
    trigger: str
    shape: str
    directives: list[str]
    seconds: int
    launcher: str


def build_directives(syntax: str, shape: str, mem_mib: int | None, pvmem: str | None) -> list[str]:
    node_count = 2 if shape == "two-node" else 1
    directives = []
    if syntax == "select":
        mem = f":mem={mem_mib}mb" if mem_mib else ""
        directives.append(f"select={node_count}:ncpus=1{mem}")
        if node_count > 1:
            directives.append("place=scatter")
    else:
        layout = "ncpus=1" if syntax == "ncpus" and node_count == 1 else f"nodes={node_count}:ppn=1"
        directives.append(layout + (f",mem={mem_mib * node_count}mb" if mem_mib else ""))
    return [*directives, f"walltime=00:20:00,pvmem={pvmem}"] if pvmem else directives


def build_cases(options: argparse.Namespace) -> list[BenchmarkCase]:
    # mem in MiB, pvmem, and the run time. Advice to shrink needs a run of a minute.
    triggers = {
        "refusal": (None, "180mb", 2),
        "kill": (options.kill_mem, None, options.kill_seconds),
        "shrink-mem": (3200, None, 61),
        "shrink-pvmem": (options.base_mem, "4gb", 61),
    }
    return [
        BenchmarkCase(
            trigger,
            shape,
            build_directives(options.syntax, shape, mem, pvmem),
            seconds,
            options.launcher,
        )
        for trigger, (mem, pvmem, seconds) in triggers.items()
        for shape in options.shapes.split(",")
        if trigger in options.triggers.split(",")
    ]


def build_script(case: BenchmarkCase, directory: Path) -> list[str]:
    command = f"/usr/bin/python3 {directory}/program.py {case.shape} {case.seconds}"
    if case.shape == "two-node":
        # pbsdsh exits 0 whatever its tasks do.
        command = (
            f"{case.launcher} -- /bin/sh -c '{command} && "
            f"touch {directory}/done.'$PBS_JOBID'.$(hostname)'\n"
            f'test "$(ls {directory}/done.$PBS_JOBID.* | wc -l)" = 2'
        )
    return ["#!/bin/bash", "#PBS -j oe", *(f"#PBS -l {text}" for text in case.directives), command]


def run_job(lines: list[str], directory: Path) -> Record:
    (directory / "job.sh").write_text("\n".join(lines) + "\n")
    result = subprocess.run(["qsub", "job.sh"], cwd=directory, capture_output=True, text=True)
    if result.returncode != 0:
        raise RuntimeError(result.stderr.strip())
    path = directory / f"pbsmem-{result.stdout.split('.')[0]}.json"
    deadline = time.monotonic() + JOB_TIMEOUT_S
    while time.monotonic() < deadline:
        try:
            record: Record = json.loads(path.read_text())
        except (FileNotFoundError, json.JSONDecodeError):  # absent, or still being written
            time.sleep(2)
        else:
            return record
    raise RuntimeError(f"{path} did not appear within {JOB_TIMEOUT_S} s")


def apply_advice(lines: list[str], record: Record) -> None:
    new_lines = [f"#PBS -q {record['suggested_queue']}"] if record["suggested_queue"] else []
    for change in record["suggested_changes"]:
        text = f"{change['name']}={change['value']}"
        if change["line"]:
            old_text = f"{change['name']}={change['old_value']}"
            assert old_text in lines[change["line"] - 1], (change, lines)
            lines[change["line"] - 1] = lines[change["line"] - 1].replace(old_text, text)
        else:
            new_lines.append(f"#PBS -l {text}")
    lines[-1:-1] = new_lines


def run_case(case: BenchmarkCase) -> tuple[bool, str]:
    directory = Path(tempfile.mkdtemp(prefix=f"{case.trigger}-{case.shape}-", dir=".")).resolve()
    (directory / "program.py").write_text(PROGRAM)
    lines = build_script(case, directory)
    expected = {"asked_too_much"} if case.trigger.startswith("shrink") else MEMORY_DEATHS
    history = [" ".join(case.directives)]
    try:
        record = run_job(lines, directory)
        if record["verdict"] not in expected:
            raise RuntimeError(f"the first verdict is {record['verdict']}")
        for _ in range(MAX_RESUBMISSIONS):
            queue = f" -q {record['suggested_queue']}" if record["suggested_queue"] else ""
            history.append(f"{record['verdict']}: {record['suggested_request']}{queue}")
            if not record["suggested_changes"]:
                break
            apply_advice(lines, record)
            record = run_job(lines, directory)
            if record["exit_status"] == 0 and record["verdict"] not in MEMORY_DEATHS:
                return True, " | ".join([*history, record["verdict"]])
    except RuntimeError as error:
        history.append(str(error))
    return False, " | ".join([*history, f"see {directory.name}"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--syntax", choices=["nodes", "ncpus", "select"], default="nodes")
    parser.add_argument("--shapes", default="threaded,forking,two-node")
    parser.add_argument("--triggers", default="refusal,kill,shrink-mem,shrink-pvmem")
    parser.add_argument("--kill-seconds", type=int, default=60, help="longer than the site's poll")
    parser.add_argument("--kill-mem", type=int, default=250, help="MiB; 0 for a policy by cores")
    parser.add_argument("--launcher", default="pbsdsh", help="starts one task on each node")
    parser.add_argument("--base-mem", type=int, help="MiB, where a job needs mem to run at all")
    options = parser.parse_args()
    cases = build_cases(options)
    with ThreadPoolExecutor(len(cases)) as pool:
        results = list(pool.map(run_case, cases))
    for case, (has_passed, history) in zip(cases, results, strict=True):
        print(f"{'ok' if has_passed else 'FAILED':6} {case.trigger:12} {case.shape:8} {history}")
    return 0 if all(has_passed for has_passed, _ in results) else 1


if __name__ == "__main__":
    sys.exit(main())
