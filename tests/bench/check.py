"""Times `pbsmem check` on a history of 10,000 runs from 200 nodes.

Usage: python3 tests/bench/check.py PBSMEM
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUN_COUNT = 10_000
NODE_COUNT = 200
REPETITIONS = 15


def write_history(directory: Path, template: dict[str, object], month_count: int) -> None:
    for path in directory.iterdir():
        path.unlink()
    for number in range(RUN_COUNT):
        age_s = number // NODE_COUNT % month_count * 31 * 86400 + number
        end_time = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - age_s))
        node = f"node{number % NODE_COUNT}"
        line = template | {"job_id": f"{number}.head", "run_id": f"{number}.head"}
        with (directory / f"{node}-{end_time[:7]}.jsonl").open("a") as file:
            print(
                json.dumps(line | {"node": node, "end_time": end_time}, separators=(",", ":")),
                file=file,
            )


def get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    pbsmem = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as home:
        os.environ["HOME"] = home
        os.chdir(home)
        Path("job.pbs").write_text("#PBS -l mem=8gb\nsleep 0.3\n")
        subprocess.run([pbsmem, "run", "job.pbs"], check=True, capture_output=True)
        directory = Path(".local/state/pbsmem/ledger")
        template = json.loads(next(directory.iterdir()).read_text())
        template["walltime_s"] = 3600
        for month_count in (1, 11):
            write_history(directory, template, month_count)
            durations = []
            initial_cpu_s = get_child_cpu_seconds()
            for _ in range(REPETITIONS):
                start = time.perf_counter()
                output = subprocess.check_output([pbsmem, "check", "job.pbs", "-f", "json"])
                durations.append(time.perf_counter() - start)
                assert json.loads(output)["run_count"] == 100
            cpu_ms = (get_child_cpu_seconds() - initial_cpu_s) / REPETITIONS * 1000
            print(
                f"{len(list(directory.iterdir()))} files: median "
                f"{statistics.median(durations) * 1000:.0f} ms, {cpu_ms:.0f} ms of CPU"
            )


if __name__ == "__main__":
    main()
