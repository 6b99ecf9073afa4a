#!/usr/bin/python3
"""What tracing refused allocations adds to a tight loop of mmap and munmap.

Usage, as root: tracing.py PBSMEM [LOOP]. LOOP is mmap_loop.c, compiled; by default it is built.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

ROUND_COUNT = 7
LOOP_NAMES = ("untouched", "one page touched")


def measure_pair_times_ns(pbsmem: str, loop: str, is_traced: bool, directory: str) -> list[float]:
    options = ["-l", "pvmem=1gb"] if is_traced else []
    command = [pbsmem, "run", "-o", directory, *options, "--", loop]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return [float(word) for word in output.split()[: len(LOOP_NAMES)]]


def print_slowdown() -> None:
    with tempfile.TemporaryDirectory() as directory:
        loop = sys.argv[2] if len(sys.argv) > 2 else f"{directory}/loop"
        if len(sys.argv) == 2:
            source = Path(__file__).with_name("mmap_loop.c")
            subprocess.run(["gcc", "-O2", source, "-o", loop], check=True)
        rounds = [
            [
                measure_pair_times_ns(sys.argv[1], loop, traced, directory)
                for traced in (False, True)
            ]
            for _ in range(ROUND_COUNT)
        ]
    for index, name in enumerate(LOOP_NAMES):
        baseline_ns = min(untraced[index] for untraced, _ in rounds)
        traced_ns = min(traced[index] for _, traced in rounds)
        slowdown = traced_ns / baseline_ns - 1
        print(f"{name}: {baseline_ns:.0f} ns, traced {traced_ns:.0f} ns, {slowdown:+.1%}")


if __name__ == "__main__":
    print_slowdown()
