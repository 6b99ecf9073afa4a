"""A PBS_HOME directory without a scheduler, and a runner for pbsmem commands that use it."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

TORQUE_HOOKS = ["epilogue", "epilogue.parallel", "prologue", "prologue.parallel"]
OTHER_UID = 54321

DirectorySnapshot = dict[str, tuple[object, ...]]


@dataclass
class MomHome:
    root: Path
    prefix: Path

    @property
    def mom_priv(self) -> Path:
        return self.root / "home/mom_priv"

    @property
    def config(self) -> Path:
        return self.root / "pbsmem.conf"

    def write_config(self, text: str = "") -> None:
        self.config.write_text(f"state_dir = {self.root}/state\n{text}")

    def build_environment(self) -> dict[str, str]:
        # With PBS_HOME set, the command never searches for the host's scheduler.
        return {**os.environ, "PBS_HOME": str(self.mom_priv.parent)}

    def run_pbsmem(self, *arguments: str | Path, status: int = 0, user: int | None = None) -> str:
        """Runs pbsmem, asserts that it exits with `status`, and returns stdout and stderr."""
        result = subprocess.run(
            [self.prefix / "bin/pbsmem", *arguments],
            env=self.build_environment(),
            user=user,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )
        assert result.returncode == status, result.stdout
        return result.stdout

    def copy_prefix(self, name: str = "prefix") -> Path:
        """Switches to a copy of the installation, which a test may modify."""
        self.prefix = shutil.copytree(self.prefix, self.root / name, symlinks=True)
        return self.prefix

    def write_script(self, name: str, body: str = "exit 0", mode: int = 0o755) -> Path:
        path = self.mom_priv / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(mode)
        return path

    def run_hook(self, hook: str) -> subprocess.CompletedProcess[str]:
        """Runs `hook` with pbsmem disabled, so that it only executes the site hook."""
        self.write_config("enabled = no")
        return subprocess.run(
            [self.mom_priv / hook, "7.head", "two words", ""],
            env={"PATH": "/usr/bin:/bin", "PBSMEM_CONFIG": str(self.config)},
            cwd=self.mom_priv,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def take_snapshot(self) -> DirectorySnapshot:
        """Maps each path in mom_priv to its inode, owner, mode, mtime and content."""
        files: DirectorySnapshot = {}
        for path in self.mom_priv.rglob("*"):
            info = path.lstat()
            attributes: tuple[object, ...] = (info.st_ino, info.st_uid, info.st_gid, info.st_mode)
            if path.is_symlink():
                attributes += (os.readlink(path),)
            elif path.is_file():
                attributes += (info.st_mtime_ns, info.st_nlink, hash(path.read_bytes()))
            files[str(path.relative_to(self.mom_priv))] = attributes
        return files
