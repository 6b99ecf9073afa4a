"""The qsub options of a job, and its results."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .checks import wait_until


@dataclass(frozen=True)
class Submission:
    """The script starts in the working directory, and finds `workload` on its PATH."""

    script: str
    resources: str = ""  # -l
    name: str = "job"  # -N
    output: str = ""  # -o
    join: str = "n"  # -j
    keep: str = "n"  # -k
    queue: str = "batch"  # -q
    account: str = ""  # -A
    mail: str = ""  # -M
    umask: str = ""  # -W umask=, in octal
    variables: dict[str, str] = field(default_factory=dict)  # -v
    index: int | None = None  # -t
    interactive: bool = False  # -I
    user: str = "alice"


class Job:
    """A submitted job. Subclasses implement its execution and locate its logs."""

    def __init__(self, job_id: str, workdir: Path) -> None:
        self.id = job_id
        self.workdir = workdir
        self.file_stem = "pbsmem-" + job_id.split(".")[0].replace("[", "-").rstrip("]")
        self.status: int | None = None
        self.stdout = ""
        self.stderr = ""

    def wait_for_completion(self) -> "Job":
        """Waits until the epilogue has exited, and sets status, stdout and stderr."""
        raise NotImplementedError

    def read_record(self, directory: Path) -> dict[str, Any]:
        record: dict[str, Any] = json.loads((directory / f"{self.file_stem}.json").read_text())
        return record

    @property
    def record(self) -> dict[str, Any]:
        return self.read_record(self.workdir)

    @property
    def report(self) -> str:
        """The last report in stdout, with whitespace normalized."""
        return " ".join(self.stdout[self.stdout.rindex("Memory report") :].split())

    @property
    def reported_peak_bytes(self) -> float:
        match = re.search(r"Peak memory (?:at least )?([\d.]+) ([KMG])iB", self.report)
        assert match, self.stdout
        return float(match[1]) * (1 << 10 * (1 + "KMG".index(match[2])))

    def wait_for_marker(self, marker_name: str) -> None:
        """Waits for the workload's `mark NAME`."""
        wait_until((self.workdir / marker_name).exists, f"{self.id} to reach {marker_name}")

    def create_marker(self, marker_name: str) -> None:
        """Unblocks the workload's `await NAME`."""
        (self.workdir / marker_name).touch()
