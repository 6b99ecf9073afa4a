"""Builds the sampler and the hooks of the released commit from git history.

The result is cached in the build tree. Running this file fills the cache ahead of the tests.
"""

import fcntl
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

RELEASED_COMMIT = "fa8fc6f"
PROGRAM_NAMES = ("prologue", "epilogue", "sampler")
CLI_ONLY_MODULES = ("admin", "summary")
GIT = ("git", "-C", str(Path(__file__).resolve().parents[2]))
COMPILE_OPTIONS = (
    *("-std=c++23", "-O0", "-w", "-I.", "-Ilib"),
    *('-DPBSMEM_VERSION="0.1.0"', '-DPBSMEM_INSTALLED_SAMPLER="/nonexistent/sampler"'),
)
# Static, so that each program can be installed beside any version of libpbsmem.so.
LINK_OPTIONS = (
    *("-s", "-static-libstdc++", "-static-libgcc", "-pthread", "-Wl,-Bstatic"),
    *("-lboost_program_options", "-lboost_filesystem", "-lpugixml", "-Wl,-Bdynamic"),
)


def has_released_commit() -> bool:
    command = [*GIT, "cat-file", "-e", f"{RELEASED_COMMIT}^{{commit}}"]
    return subprocess.run(command, stderr=subprocess.DEVNULL).returncode == 0


def compile_unity_source(directory: Path, sources: list[Path], *options: str) -> None:
    """Compiles `sources` as one translation unit, so that the headers are parsed once."""
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    subprocess.run(
        [*compiler, *COMPILE_OPTIONS, "-xc++", "-", "-xnone", *options],
        input="".join(f'#include "{source}"\n' for source in sorted(sources)),
        cwd=directory,
        text=True,
        check=True,
    )


def build_released_programs(build_directory: Path) -> Path:
    """Returns the directory that holds PROGRAM_NAMES, and builds them if it does not exist."""
    output_directory = build_directory / f"released-{RELEASED_COMMIT}"
    with (build_directory / "released.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if output_directory.exists():
            return output_directory
        with tempfile.TemporaryDirectory(dir=build_directory) as path:
            root = Path(path)
            archive = subprocess.check_output(
                [*GIT, "archive", RELEASED_COMMIT, "lib", *PROGRAM_NAMES]
            )
            subprocess.run(["tar", "-xC", root], input=archive, check=True)
            sources = [s for s in root.glob("lib/*/*.cpp") if s.parent.name not in CLI_ONLY_MODULES]
            compile_unity_source(root, sources, "-c", "-o", "lib.o")
            (root / "bin").mkdir()
            for name in PROGRAM_NAMES:
                sources = list(root.glob(f"{name}/*.cpp"))
                compile_unity_source(root, sources, "lib.o", *LINK_OPTIONS, "-o", f"bin/{name}")
            (root / "bin").rename(output_directory)
    return output_directory


if __name__ == "__main__" and has_released_commit():
    build_released_programs(Path(sys.argv[1]).resolve())
