"""The fixture for commands that need no scheduler and no root."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness.checks import TIMEOUT_S
from harness.installation import SCRATCH_DIRECTORY

NOBODY_UID = 65534


class CliRunner:
    """Runs pbsmem in an empty directory, as a user without privilege."""

    def __init__(self, staging_directory, directory):
        self.directory = directory
        path = f"{staging_directory}/bin:{staging_directory}/pbsmem/bin:/usr/bin:/bin"
        self.options = {
            "cwd": directory,
            "env": os.environ | {"PATH": path, "PBSMEM_CONFIG": str(staging_directory / "none")},
            "text": True,
        }
        if os.geteuid() == 0:
            os.chown(directory, NOBODY_UID, NOBODY_UID)
            self.options |= {"user": NOBODY_UID, "group": NOBODY_UID, "extra_groups": []}

    def __call__(self, line, *arguments, **options):
        argv = ["pbsmem", *line.split(), *arguments]
        return subprocess.run(
            argv, capture_output=True, timeout=TIMEOUT_S, **self.options, **options
        )

    @property
    def record_file(self):
        (path,) = self.directory.rglob("pbsmem-*.json")
        return path

    @property
    def record(self):
        return json.loads(self.record_file.read_text())


@pytest.fixture(name="cli")
def create_cli_runner(staging_directory, home_directory):
    directory = Path(tempfile.mkdtemp(prefix="pbsmem-run-", dir=SCRATCH_DIRECTORY))
    yield CliRunner(staging_directory, directory)
    shutil.rmtree(directory)
