"""An installation runs on a node that has only an older compiler's runtime."""

import re
import subprocess
from pathlib import Path

import pytest


@pytest.mark.parametrize("program", ["bin/pbsmem", "libexec/pbsmem/sampler"])
def test_compiler_runtime_is_loaded_from_prefix(installed_prefix: Path, program: str) -> None:
    listing = subprocess.check_output(["ldd", installed_prefix / program], env={}, text=True)
    library_paths = dict(re.findall(r"(\S+) => (\S+)", listing))
    for name in ("libstdc++.so.6", "libgcc_s.so.1"):
        assert (
            Path(library_paths[name]).resolve()
            == (installed_prefix / "lib/pbsmem" / name).resolve()
        )
