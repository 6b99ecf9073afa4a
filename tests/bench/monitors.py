"""Runs prmon, and reads the CPU time and memory of monitor processes."""

import contextlib
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness.installation import SCRATCH_DIRECTORY

PRMON_OPTIONS = ["-i", "0", "-m", "-s", "-d", "all", "-d", "~memmon"]


def read_cpu_seconds(*pids: int) -> float:
    """Since each started, with its threads, ended ones too, and the children that it has reaped."""
    total = 0.0
    for pid in pids:
        total += time.clock_gettime(~pid << 3 | 2)  # what clock_getcpuclockid returns
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        total += (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
    return total


def read_private_mib(*pids: int) -> float:
    """Anonymous memory. Pages that a parent and its fork share count once."""
    lines = [line for p in pids for line in Path(f"/proc/{p}/smaps_rollup").read_text().split("\n")]
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss_Anon:")) / 1024


class PrmonProcess:
    """At 1 s, with only its memory monitor, in its fast mode. `peak_mib` is set at the end."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.peak_mib = 0.0


@contextlib.contextmanager
def run_prmon(target_pid: int) -> Iterator[PrmonProcess]:
    argv = ["prmon", "-p", str(target_pid), *PRMON_OPTIONS]
    with tempfile.TemporaryDirectory(prefix="pbsmem-prmon-", dir=SCRATCH_DIRECTORY) as directory:
        process = subprocess.Popen(
            argv, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        monitor = PrmonProcess(process.pid)
        try:
            yield monitor
        finally:
            # It writes each sample as it is taken, and would be slow to notice the end.
            process.kill()
            process.wait()
        heading, *samples = map(str.split, Path(directory, "prmon.txt").read_text().splitlines())
        column = heading.index("pss")
        monitor.peak_mib = max((int(sample[column]) for sample in samples), default=0) / 1024
