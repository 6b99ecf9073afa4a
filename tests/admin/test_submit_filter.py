"""`pbsmem install --submit-filter`, and the filter as qsub runs it."""

import subprocess
from pathlib import Path

import pytest
from scheduler_home import MomHome

SCRIPT = b"#!/bin/sh\n#PBS -l pvem=2gb\n" + b"echo \xff\r\n" * 20_000 + b"no newline"


def install_filter(mom_home: MomHome, config: str = "") -> Path:
    config_path = mom_home.mom_priv.parent / "torque.cfg"
    config_path.write_text(config)
    mom_home.run_pbsmem("install", "--submit-filter")
    return Path(config_path.read_text().split()[1])


def run_filter(filter_path: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run([filter_path, *arguments], input=SCRIPT, capture_output=True, timeout=120)


def test_filter_prints_findings_and_copies_script(mom_home: MomHome) -> None:
    filter_path = install_filter(mom_home)
    assert "nothing to do" in mom_home.run_pbsmem("install", "--submit-filter")
    assert list(mom_home.mom_priv.iterdir()) == []
    # On a busy machine a check can exceed its timeout, and then prints nothing.
    results = (run_filter(filter_path, "-l", "mem=8", "job.pbs") for _ in range(50))
    result = next(result for result in results if result.stderr)
    assert (result.returncode, result.stdout) == (0, SCRIPT)
    assert b"pbsmem: job.pbs:2: error: pvem" in result.stderr
    assert b"mem=8 has no unit" in result.stderr


@pytest.mark.parametrize("fault", ["bad option", "missing library"])
def test_failed_check_does_not_modify_submission(mom_home: MomHome, fault: str) -> None:
    prefix = mom_home.copy_prefix()
    filter_path = install_filter(mom_home)
    if fault == "missing library":
        (prefix / "lib/pbsmem/libpbsmem.so").unlink()
    result = run_filter(filter_path, "--help" if fault == "bad option" else "job.pbs")
    assert (result.returncode, result.stdout, result.stderr) == (0, SCRIPT, b"")


def test_filter_prints_nothing_after_timeout(
    mom_home: MomHome, monkeypatch: pytest.MonkeyPatch
) -> None:
    filter_path = install_filter(mom_home)
    # An overridden resource makes the check run `qsub --version`, which outlasts the timeout.
    mom_home.write_script("qchkpt")
    mom_home.write_script("qsub", "exec /bin/sleep 1")
    monkeypatch.setenv("PATH", str(mom_home.mom_priv))
    result = run_filter(filter_path, "-l", "mem=1gb,mem=2gb", "job.pbs")
    assert (result.returncode, result.stdout, result.stderr) == (0, SCRIPT, b"")


def test_site_filter_runs_and_is_restored(mom_home: MomHome) -> None:
    site_filter = mom_home.write_script("filter", 'cat; echo "$@"; exit 255')
    config = f"# SUBMITFILTER /old\nQSUBSLEEP 0\nSUBMITFILTER\t{site_filter}"
    filter_path = install_filter(mom_home, config)
    result = run_filter(filter_path, "-N", "a b")
    assert (result.returncode, result.stdout) == (255, SCRIPT + b"-N a b\n")
    mom_home.run_pbsmem("uninstall", "--submit-filter")
    assert (filter_path.parent / "torque.cfg").read_text() == config
    assert not filter_path.exists()
