"""Builds the programs whose memory the tests size, and starts the long runs."""

import shutil
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import pytest
from sizing import COMMANDS, run_with_request

OVERSIZED_REQUEST = {"mem": "16gb", "pmem": "16gb", "vmem": "64gb", "pvmem": "32gb"}


@pytest.fixture(name="program_directory", scope="session")
def compile_programs(tmp_path_factory: pytest.TempPathFactory) -> Path:
    directory = tmp_path_factory.mktemp("advice") / "programs"
    shutil.copytree(Path(__file__).with_name("programs"), directory)
    builds = [
        subprocess.Popen(command.split(), cwd=directory)
        for command in (
            "g++ -std=c++23 -pthread threads.cpp -o threads",
            "gfortran grids.f90 -o grids",
            "javac Heap.java",
        )
    ]
    rows = (",".join(str(row + column) for column in range(5)) for row in range(100_000))
    (directory / "table.csv").write_text("a,b,c,d,e\n" + "\n".join(rows) + "\n")
    assert [build.wait() for build in builds] == [0, 0, 0]
    return directory


@pytest.fixture(name="oversized_runs", scope="session")
def start_oversized_runs(program_directory: Path) -> Iterator[dict[str, Future]]:
    """Runs of 61 s, since shorter ones get no advice to shrink. They overlap other tests."""

    idle_marker = program_directory.parent / "waiting"
    with ThreadPoolExecutor(len(COMMANDS)) as pool:
        runs = {}
        for name, command in COMMANDS.items():
            script = f"{command}; touch {idle_marker}; sleep $((SECONDS < 61 ? 61 - SECONDS : 0))"
            runs[name] = pool.submit(run_with_request, script, OVERSIZED_REQUEST, program_directory)
            # One at a time, so that their peaks do not add up.
            while not idle_marker.exists() and not runs[name].done():
                time.sleep(0.02)
            idle_marker.unlink(missing_ok=True)
        yield runs


@pytest.fixture(name="prestarted_oversized_runs", scope="session", autouse=True)
def prestart_oversized_runs(request: pytest.FixtureRequest) -> None:
    if any("oversized_runs" in test.fixturenames for test in request.session.items):
        request.getfixturevalue("oversized_runs")
