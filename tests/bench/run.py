#!/usr/bin/python3
"""Measures what pbsmem costs and how exact it is, beside prmon and GNU time.

Prints the tables of docs/performance.md. Needs root, an optimised build and 5 GiB of free memory.
"""

import argparse
import json
import os
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

sys.path[1:1] = [str(Path(__file__).resolve().parents[1] / part) for part in ("", "exact", "guest")]

import cgroup  # noqa: E402
import cost  # noqa: E402
import exactness  # noqa: E402
import latency  # noqa: E402
import live_status  # noqa: E402
import slowdown  # noqa: E402
from harness.installation import (  # noqa: E402
    BUILD_DIRECTORY,
    SCRATCH_DIRECTORY,
    SOURCE_DIRECTORY,
    stage_installation,
)
from table import ResultTable  # noqa: E402

SECTIONS = {
    "exact": exactness.measure_accuracy,
    "cpu": cost.compare_cpu_with_prmon,
    "load": cost.measure_under_load,
    "cgroup-exact": cgroup.measure_accuracy,
    "cgroup-cpu": cgroup.compare_cpu_with_prmon,
    "cgroup-hooks": cgroup.measure_job_cost,
    "slowdown": slowdown.measure_slowdown,
    "top": live_status.measure_live_status,
    "hooks": latency.measure_hook_latency,
    "job-cpu": cost.measure_job_cost,
}
# Each baseline tool, the sections that use it, and its install command.
BASELINE_TOOLS = {
    "prmon": (
        {"exact", "cpu", "cgroup-cpu", "slowdown"},
        "micromamba create -p DIR -c conda-forge prmon",
    ),
    "qemu-system-x86_64": (
        {"cgroup-exact", "cgroup-cpu", "cgroup-hooks"},
        "apt-get install qemu-system-x86",
    ),
    "time": ({"exact"}, "apt-get install time"),
}
DOC = SOURCE_DIRECTORY / "docs/performance.md"


def describe_machine() -> ResultTable:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    row = {
        "cpu": model[1] if model else os.uname().machine,
        "cores": os.cpu_count(),
        "gib": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") / 2**30,
        "linux": re.match(r"[\d.]*", os.uname().release)[0],
        "load": os.getloadavg()[0],
    }
    columns = {"Processor": "{cpu}", "Cores": "{cores}", "RAM": "{gib:.0f} GiB", "Linux": "{linux}"}
    return ResultTable(columns | {"Load average before the run": "{load:.1f}"}, [row])


def find_missing_prerequisite(sections: list[str]) -> str | None:
    if unknown := set(sections) - set(SECTIONS):
        return f"no section '{min(unknown)}'; expected: {' '.join(SECTIONS)}"
    if os.geteuid() != 0:
        return "the hooks need root"
    if not (BUILD_DIRECTORY / "tests/harness/workload").exists():
        return f"no build with tests in {BUILD_DIRECTORY}; make one, or name it in PBSMEM_BUILD"
    for tool, (users, source) in BASELINE_TOOLS.items():
        if users & set(sections) and not shutil.which(tool):
            return f"{tool} is not on PATH; get it with: {source}"
    return None


def update_doc_table(name: str, table: ResultTable) -> None:
    """Replaces the table that follows the section's marker."""
    marked = re.compile(rf"(<!-- {name} -->\n)(\|.*\n)*")
    DOC.write_text(marked.sub(lambda old: f"{old[1]}{table.format_markdown()}\n", DOC.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; default all")
    parser.add_argument("--json", action="store_true", help="print the figures unrounded, as JSON")
    parser.add_argument("--write", action="store_true", help="also put the tables into the doc")
    options = parser.parse_args()
    sections = options.sections or list(SECTIONS)
    if problem := find_missing_prerequisite(sections):
        parser.error(problem)

    os.umask(0o022)
    tables = {}

    def publish_table(name: str, table: ResultTable) -> None:
        tables[name] = table.rows
        if not options.json:
            print(f"<!-- {name} -->\n{table.format_markdown()}\n", flush=True)
        if options.write:
            update_doc_table(name, table)

    publish_table("machine", describe_machine())
    with tempfile.TemporaryDirectory(prefix="pbsmem-staged-", dir=SCRATCH_DIRECTORY) as directory:
        staging_directory = stage_installation(Path(directory))
        for name in sections:
            start = time.monotonic()
            publish_table(name, SECTIONS[name](staging_directory))
            print(f"{name} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    if options.json:
        print(json.dumps(tables, indent=1))


if __name__ == "__main__":
    main()
