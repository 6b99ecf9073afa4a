"""Copies the programs under test to a root-owned, world-readable directory."""

import os
import shutil
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).resolve().parents[2]
BUILD_DIRECTORY = Path(os.environ.get("PBSMEM_BUILD", SOURCE_DIRECTORY / "build")).resolve()
PREFIX = Path(os.environ.get("PBSMEM_PREFIX", BUILD_DIRECTORY)).resolve()
SANITIZED = os.environ.get("PBSMEM_SANITIZED") == "1"
# Not /tmp, which may be a tmpfs, where a mapped file counts as shared memory.
SCRATCH_DIRECTORY = "/var/tmp"


def stage_installation(directory: Path) -> Path:
    """Fills `directory` with pbsmem/ (the installation), and the harness in bin/, sbin/, lib/."""
    directory.chmod(0o755)
    for subdirectory in ("bin", "lib/pbsmem", "libexec/pbsmem"):
        if (PREFIX / subdirectory).is_dir():
            shutil.copytree(
                PREFIX / subdirectory, directory / "pbsmem" / subdirectory, symlinks=True
            )
    shutil.copytree(Path(__file__).with_name("programs"), directory / "bin")
    for name, subdirectory in (
        ("workload", "bin"),
        ("pbs_mom", "sbin"),
        ("libstepped_clock.so", "lib"),
        ("libfailing_fork.so", "lib"),
        ("libthrowing_poll.so", "lib"),
    ):
        (directory / subdirectory).mkdir(exist_ok=True)
        shutil.copy(BUILD_DIRECTORY / "tests/harness" / name, directory / subdirectory)
    for path in directory.rglob("*"):
        path.chmod(0o755)
    return directory
