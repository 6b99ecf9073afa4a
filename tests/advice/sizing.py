"""Runs a shell command under `pbsmem run`, as a user who is sizing a job does."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness.installation import PREFIX

PBSMEM = PREFIX / "bin/pbsmem"
MIB = 1 << 20
# Ends a program that spins, on a system that has no reference BLAS.
CPU_LIMIT_S = 30
COMMANDS = {
    "lm": "Rscript lm.R",
    "read.csv": "Rscript read_csv.R",
    "mclapply": "Rscript mclapply.R",
    "R CMD BATCH": "R CMD BATCH --no-save growing_list.R",
    "NumPy": "/usr/bin/python3 arrays.py",
    "Java": "java -Xmx256m Heap",
    "threads": "./threads",
    "Fortran": "./grids",
}


@dataclass
class RunResult:
    request: dict[str, str]
    path: Path
    record: dict
    output: str
    """Includes the report, and the .Rout file if there is one."""

    @property
    def is_finished(self) -> bool:
        return any(line.strip().startswith("finished") for line in self.output.splitlines())

    def merge_suggested_request(self) -> dict[str, str]:
        """Returns `request`, with the suggested resources overriding its values."""
        assert self.record["suggested_request"], self.output
        parts = self.record["suggested_request"].split(",")
        return self.request | dict(part.split("=", 1) for part in parts)


def build_blas_environment() -> dict[str, str]:
    """Returns variables that make R and NumPy load the reference BLAS and LAPACK.

    OpenBLAS retries a failed mmap forever, so under a low pvmem it spins instead of failing.
    """
    directories = [
        path for name in ("blas", "lapack") for path in Path("/usr/lib").glob(f"*/{name}")
    ]
    search_path = ":".join(map(str, directories))
    # R puts its own search path, which includes the system's default BLAS, first.
    return {
        "LD_LIBRARY_PATH": search_path,
        "R_LD_LIBRARY_PATH": f"{search_path}:/usr/lib/R/lib",
        "OPENBLAS_NUM_THREADS": "1",
    }


def run_with_request(
    command: str, request: dict[str, str], program_directory: Path, **variables: str
) -> RunResult:
    """Runs `command` in a new directory that holds symlinks to the programs."""
    directory = Path(tempfile.mkdtemp(dir=program_directory.parent))
    for program in program_directory.iterdir():
        (directory / program.name).symlink_to(program)
    resources = [word for item in request.items() for word in ("-l", "=".join(item))]
    environment = os.environ | build_blas_environment() | variables
    with (directory / "log").open("w") as log:
        subprocess.run(
            [
                PBSMEM,
                "run",
                *resources,
                "--",
                "prlimit",
                f"--cpu={CPU_LIMIT_S}",
                "bash",
                "-c",
                command,
            ],
            cwd=directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            timeout=300,
        )
    logs = [directory / "log", *directory.glob("*.Rout")]
    output = "".join(path.read_text(errors="replace") for path in logs)
    records = list(directory.glob("pbsmem-*.json"))
    assert len(records) == 1, output
    return RunResult(request, records[0], json.loads(records[0].read_text()), output)


def run_show(*arguments: object, **options: object) -> subprocess.CompletedProcess:
    command = [PBSMEM, "show", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)
