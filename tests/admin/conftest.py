import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness.installation import BUILD_DIRECTORY, PREFIX, SCRATCH_DIRECTORY
from harness.isolation import enter_isolated_mount_namespace
from scheduler_home import MomHome


@pytest.fixture(name="installed_prefix", scope="session")
def install_prefix() -> Iterator[Path]:
    """An installation. The build tree has no manual pages and may not be owned by root."""
    os.umask(0o022)
    if PREFIX != BUILD_DIRECTORY:
        yield PREFIX
        return
    with tempfile.TemporaryDirectory(prefix="pbsmem-installed-", dir=SCRATCH_DIRECTORY) as prefix:
        os.chmod(prefix, 0o755)
        subprocess.run(["cmake", "--install", BUILD_DIRECTORY, "--prefix", prefix], check=True)
        yield Path(prefix)


@pytest.fixture(name="mom_home")
def create_mom_home(installed_prefix: Path) -> Iterator[MomHome]:
    if os.geteuid() != 0:
        pytest.skip("needs root")
    enter_isolated_mount_namespace()
    umask = os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="pbsmem-admin-", dir=SCRATCH_DIRECTORY) as root:
        mom_home = MomHome(Path(root), installed_prefix)
        mom_home.mom_priv.mkdir(parents=True)
        mom_home.write_config()
        (mom_home.mom_priv.parent / "pbs_environment").write_text(
            f"PBSMEM_CONFIG={mom_home.config}\n"
        )
        yield mom_home
    os.umask(umask)
