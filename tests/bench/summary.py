#!/usr/bin/python3
"""Times each view of `pbsmem summary` against DuckDB, and checks that the results are equal.

The generated files are deleted afterwards, unless --directory is given.
"""

import argparse
import contextlib
import csv
import math
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from summary_data import write_accounting_log, write_ledgers, write_records
from summary_queries import WHAT_IF_CONFIG, SummaryView, list_views, read_manual_query

LINE_COUNT = 1_000_000
LINES_PER_BATCH = 250_000
LABEL_WIDTH = 52


@dataclass
class TimingResult:
    wall_s: float
    cpu_s: float
    rss_mib: float


def time_command(command: list[str], directory: Path, output: Path) -> TimingResult:
    """GNU time gives the RSS, since a child of Python would start with Python's own."""
    rss_file = output.with_suffix(".rss")
    with output.open("wb") as stdout, output.with_suffix(".err").open("w+") as stderr:
        start = time.perf_counter()
        child = subprocess.Popen(
            ["time", "-f", "%M", "-o", str(rss_file), *command],
            cwd=directory,
            stdout=stdout,
            stderr=stderr,
        )
        _, status, usage = os.wait4(child.pid, 0)
        wall_s = time.perf_counter() - start
        if status != 0:
            stderr.seek(0)
            sys.exit(f"{command[0]} failed: {stderr.read()}")
    return TimingResult(wall_s, usage.ru_utime + usage.ru_stime, int(rss_file.read_text()) / 1024)


def combine_timings(timings: list[TimingResult]) -> TimingResult:
    return TimingResult(
        statistics.median(timing.wall_s for timing in timings),
        statistics.median(timing.cpu_s for timing in timings),
        max(timing.rss_mib for timing in timings),
    )


def format_timing(timing: TimingResult) -> str:
    return f"{timing.wall_s:8.3f} {timing.cpu_s:8.3f} {timing.rss_mib:8.0f}"


def are_cells_equal(actual: str, expected: str) -> bool:
    try:
        # DuckDB adds floating-point numbers, in any order.
        return actual == expected or math.isclose(float(actual), float(expected), rel_tol=1e-6)
    except ValueError:
        return False


def assert_results_equal(pbsmem_file: Path, duckdb_file: Path) -> None:
    with duckdb_file.open(newline="") as duckdb_text, pbsmem_file.open(newline="") as pbsmem_text:
        duckdb_rows = csv.reader(duckdb_text)
        names = next(duckdb_rows)
        key = "run_id" if "run_id" in names else "key"
        key_index = names.index(key)
        expected_rows = {row[key_index]: row for row in duckdb_rows}
        if not expected_rows:
            sys.exit("DuckDB has no rows")
        for row in csv.DictReader(pbsmem_text):
            if row[key] not in expected_rows:
                sys.exit(f"DuckDB has no row {row[key]}")
            for name, expected in zip(names, expected_rows.pop(row[key]), strict=True):
                if not are_cells_equal(row[name], expected):
                    sys.exit(f"{row[key]}: {name} is {row[name]}, but DuckDB has {expected}")
    if expected_rows:
        sys.exit(f"pbsmem has no row {next(iter(expected_rows))}")


def time_view(view: SummaryView, directory: Path, options: argparse.Namespace) -> None:
    pbsmem = [options.pbsmem, "summary", *view.paths.split(), *view.arguments.split()]
    commands = {"pbsmem": [*pbsmem, "--format", view.output_format]}
    if view.query:
        copy_options = (
            "FORMAT json, ARRAY" if view.output_format == "json" else "FORMAT csv, HEADER"
        )
        statement = f"COPY ({view.query}) TO '../duckdb.table' ({copy_options})"
        commands["duckdb"] = [options.duckdb, "-c", statement]
    timings: dict[str, list[TimingResult]] = {tool: [] for tool in commands}
    for _ in range(options.runs):
        for tool, command in commands.items():
            timings[tool].append(
                time_command(command, directory, directory.with_name(tool + ".out"))
            )
    ours, *others = map(combine_timings, timings.values())
    line = f"{view.get_label(directory.name):<{LABEL_WIDTH}} {format_timing(ours)}"
    for theirs in others:
        line += f" {format_timing(theirs)}"
        line += f" {theirs.wall_s / ours.wall_s:7.1f}x {theirs.cpu_s / ours.cpu_s:7.1f}x"
    print(line, flush=True)
    outputs = directory.with_name("pbsmem.out"), directory.with_name("duckdb.table")
    if view.query and view.output_format == "csv" and not options.skip_check:
        assert_results_equal(*outputs)
    for output in outputs:
        output.unlink(missing_ok=True)


def write_large_ledgers(directory: Path) -> None:
    directory.mkdir()
    with ProcessPoolExecutor() as pool:
        batches = [
            pool.submit(write_ledgers, directory, LINES_PER_BATCH, seed + 1)
            for seed in range(LINE_COUNT // LINES_PER_BATCH)
        ]
    for batch in batches:
        batch.result()


def split_ledgers(source: Path, directory: Path, lines_per_file: int) -> None:
    directory.mkdir()
    script = 'cat "$0"/*.jsonl | split -a 4 -l "$1" --additional-suffix .jsonl'
    subprocess.run(["sh", "-c", script, source, str(lines_per_file)], cwd=directory, check=True)


def replicate_ledgers(source: Path, directory: Path, factor: int) -> None:
    """Writes copies of each ledger under other job ids, which is faster than generating lines."""
    directory.mkdir()
    for ledger in source.iterdir():
        text = ledger.read_bytes()
        with (directory / ledger.name).open("wb") as output:
            for prefix in range(1, factor + 1):
                output.write(text.replace(b'_id":"', b'_id":"%d' % prefix))


def rename_jobs(source: Path, directory: Path) -> None:
    """Copies the ledgers with a distinct name for each job, as workflow tools give."""
    directory.mkdir()
    pattern = re.compile(rb'("job_id":"(\d+)\[?(\d*)[^"]*","job_name":")(?:[^"\\]|\\.)*"')
    for ledger in source.iterdir():
        text = pattern.sub(rb'\1align_\2_\3.sh"', ledger.read_bytes())
        (directory / ledger.name).write_bytes(text)


def prepare_input(root: Path, name: str) -> Path:
    """Returns the directory of the input `name`, which it generates if it does not exist."""
    directory = root / name
    if directory.exists():
        return directory

    def get_ledgers() -> Path:
        return prepare_input(root, "ledgers") / "cluster"

    writers: dict[str, Callable[[Path], None]] = {
        "10-lines": lambda path: write_ledgers(path, 10),
        "10000-lines": lambda path: write_ledgers(path, 10_000),
        "records": lambda path: write_records(path, 20_000),
        "ledgers": write_large_ledgers,
        "accounting": lambda path: write_accounting_log(path, LINE_COUNT),
        "one-file": lambda path: split_ledgers(get_ledgers(), path, LINE_COUNT),
        "5000-files": lambda path: split_ledgers(get_ledgers(), path, LINE_COUNT // 5000),
        "distinct-names": lambda path: rename_jobs(get_ledgers(), path),
        "10x-ledgers": lambda path: replicate_ledgers(get_ledgers(), path, 10),
    }
    with tempfile.TemporaryDirectory(dir=root) as staging:
        writers[name](Path(staging) / "cluster")
        Path(staging).rename(directory)
    os.sync()  # Writeback would compete with the runs.
    return directory


def run_benchmarks(root: Path, options: argparse.Namespace) -> None:
    (root / "what-if.conf").write_text(WHAT_IF_CONFIG)
    views = list_views()
    views_by_input = {
        "10-lines": views[:1],
        "10000-lines": views[:1],
        "records": [SummaryView("--by user", read_manual_query(reads_records=True))],
        "ledgers": views,
        "accounting": [SummaryView("--by user", paths="--accounting cluster")],
        "one-file": views[:2],
        "5000-files": views[:2],
        "distinct-names": [view for view in views if view.arguments == "--by name"],
        "10x-ledgers": [SummaryView("--by user")] if options.large else [],
    }
    for name, input_views in views_by_input.items():
        for view in input_views:
            if re.search(options.only, view.get_label(name)):
                time_view(view, prepare_input(root, name), options)


def resolve_program(name: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise argparse.ArgumentTypeError(f"{name} is not an installed program")
    return os.path.abspath(path)


def main() -> None:
    prefix = os.environ.get("PBSMEM_PREFIX")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--pbsmem", type=resolve_program, default=f"{prefix}/bin/pbsmem" if prefix else "pbsmem"
    )
    parser.add_argument("--duckdb", type=resolve_program, default="duckdb")
    parser.add_argument(
        "--runs", type=int, default=3, help="of each tool, alternating (default: 3)"
    )
    parser.add_argument("--large", action="store_true", help="add 10,000,000 lines (16 GB)")
    parser.add_argument("--directory", type=Path, help="keep the inputs here, and reuse them")
    parser.add_argument("--only", default="", metavar="REGEX", help="the rows whose label matches")
    parser.add_argument("--skip-check", action="store_true", help="do not compare the results")
    options = parser.parse_args()
    if shutil.which("time") is None:
        parser.error("GNU time is not installed")

    version = subprocess.check_output([options.duckdb, "--version"], text=True).strip()
    print(f"DuckDB {version}; {len(os.sched_getaffinity(0))} cores; load {os.getloadavg()[0]:.1f}")
    print(" " * LABEL_WIDTH, f"{'pbsmem':>26} {'DuckDB':>26} {'DuckDB / pbsmem':>17}")
    headings = ["wall s", "CPU s", "RSS MiB"] * 2 + ["wall", "CPU"]
    print(" " * LABEL_WIDTH, *(f"{heading:>8}" for heading in headings))
    with contextlib.ExitStack() as stack:
        root = options.directory or Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="pbsmem-bench-", dir="/var/tmp"))
        )
        root.mkdir(parents=True, exist_ok=True)
        run_benchmarks(root.resolve(), options)


if __name__ == "__main__":
    main()
