"""A real Torque cluster that has pbsmem installed and no configuration, driven through qsub."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from .checks import TIMEOUT_S, wait_until
from .job import Job, Submission

# A command that runs its last argument in a shell, as the test user on a submit host.
REMOTE_SHELL = shlex.split(os.environ.get("PBSMEM_TEST_CLUSTER", ""))


def run_remote_command(command: str, stdin_text: str = "") -> str:
    result = subprocess.run(
        [*REMOTE_SHELL, command],
        input=stdin_text,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S,
    )
    assert result.returncode == 0, result
    return result.stdout.strip()


class RealJob(Job):
    def __init__(self, cluster: "RealCluster", job_id: str, submission: Submission) -> None:
        super().__init__(job_id, cluster.workdir)
        self.cluster, self.submission = cluster, submission

    def _get_final_attributes(self) -> dict[str, str] | None:
        status = ElementTree.fromstring(run_remote_command(f"qstat -f -x {shlex.quote(self.id)}"))
        attributes = {element.tag: element.text or "" for element in status[0]}
        return attributes if attributes["job_state"] == "C" else None

    def _read_log(self, destination: str, stream: str) -> str:
        variables = {"PBS_JOBID": self.id, "PBS_JOBNAME": self.submission.name}
        variables |= self.submission.variables
        path = re.sub(
            r"\$\{?(\w+)\}?", lambda name: variables[name[1]], destination.partition(":")[2]
        )
        log = self.cluster.home / Path(path).relative_to(self.cluster.remote_home)
        if stream in self.submission.keep:
            log = self.cluster.home / log.name
        return log.read_text() if log.exists() else ""

    def wait_for_completion(self) -> "RealJob":
        attributes = wait_until(self._get_final_attributes, f"{self.id} to complete")
        self.status = int(attributes["exit_status"])
        if self.submission.join != "eo":
            self.stdout = self._read_log(attributes["Output_Path"], "o")
        if self.submission.join != "oe":
            self.stderr = self._read_log(attributes["Error_Path"], "e")
        return self


class RealCluster:
    """The subset of Cluster's interface that needs no root on the nodes."""

    def __init__(self, staging_directory: Path) -> None:
        self.remote_home = Path(run_remote_command("echo $HOME"))
        self.home = Path(os.environ.get("PBSMEM_TEST_HOME", self.remote_home))
        self.test_directory = self._chown_to_user(
            Path(tempfile.mkdtemp(prefix="test-", dir=self.home))
        )
        shutil.copy(staging_directory / "bin/workload", self.test_directory)
        self.workdir = self.test_directory / "work"
        self.make_directory(".")

    def _chown_to_user(self, path: Path) -> Path:
        os.chown(path, self.home.stat().st_uid, self.home.stat().st_gid)
        return path

    def make_directory(self, name: str) -> Path:
        (self.workdir / name).mkdir()
        return self._chown_to_user(self.workdir / name)

    def run_job(self, script: str, **qsub: Any) -> RealJob:
        job = Submission(script, **qsub)
        options = {
            "-l": job.resources,
            "-N": job.name,
            "-o": job.output,
            "-j": job.join,
            "-k": job.keep,
            "-W": job.umask and f"umask={job.umask}",
            "-v": ",".join(f"{name}={value}" for name, value in job.variables.items()),
            "-t": "" if job.index is None else str(job.index),
        }
        arguments = [word for option in options.items() if option[1] for word in option]
        remote_directory = self.remote_home / self.test_directory.name
        job_id = run_remote_command(
            f"cd {remote_directory}/work && qsub {shlex.join(arguments)}",
            f'#!/bin/bash\nPATH={remote_directory}:$PATH; cd "$PBS_O_WORKDIR"\n{script}\n',
        )
        return RealJob(self, job_id.replace("[]", f"[{job.index}]"), job).wait_for_completion()

    def close(self) -> None:
        shutil.rmtree(self.test_directory)
