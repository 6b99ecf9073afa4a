"""Jobs that run under the released sampler and hooks keep their peaks across an upgrade."""

import os
import re
import shutil
from pathlib import Path

import pytest
from harness.checks import GIB, assert_value_within_tolerance, wait_until
from harness.installation import BUILD_DIRECTORY
from released_build import (
    PROGRAM_NAMES,
    RELEASED_COMMIT,
    build_released_programs,
    has_released_commit,
)

HOOK_PROGRAMS = ("prologue", "epilogue")
FIRST_PEAK_MIB, RETAINED_MIB = 150, 30
parametrize_by_peak_time = pytest.mark.parametrize(
    ("later_mib", "expected_mib"),
    [(10, FIRST_PEAK_MIB), (190, RETAINED_MIB + 190)],
    ids=["peak-before-upgrade", "peak-after-upgrade"],
)


@pytest.fixture(name="released_directory", scope="session")
def get_released_directory() -> Path:
    if not has_released_commit():
        pytest.skip(f"needs the released commit {RELEASED_COMMIT}, which is not in this clone")
    return build_released_programs(BUILD_DIRECTORY)


@pytest.fixture(name="current_directory")
def get_current_directory(staging_directory) -> Path:
    return staging_directory / "pbsmem/libexec/pbsmem"


def install_programs(cluster, source_directory, *names):
    """Replaces each program by a rename, as package managers do."""
    for name in names:
        destination = cluster.prefix / "libexec/pbsmem" / name
        temporary_path = Path(shutil.copy(source_directory / name, destination.with_suffix(".new")))
        temporary_path.chmod(0o755)
        temporary_path.rename(destination)


def is_installed_sampler_running(cluster):
    installed_path = cluster.prefix / "libexec/pbsmem/sampler"
    try:
        pids = cluster.node.get_sampler_pids()
        return all(os.path.samefile(f"/proc/{pid}/exe", installed_path) for pid in pids)
    except FileNotFoundError:
        return False


def submit_job_after_first_peak(cluster, later_mib):
    """Returns a job that has freed its first peak, and allocates `later_mib` at the marker `go`."""
    job = cluster.submit_job(
        f"workload hold {FIRST_PEAK_MIB} sleep 0.5 free hold {RETAINED_MIB} mark after-peak "
        f"await go hold {later_mib} sleep 1",
        resources="nodes=1:ppn=2,pvmem=1gb",
        name="upgraded",
    )
    job.wait_for_marker("after-peak")
    return job


def assert_job_finishes_with_peak(cluster, job, expected_mib):
    job.create_marker("go")
    assert job.wait_for_completion().status == 0
    record, ledger_line = job.record, job.read_ledger_line()
    assert_value_within_tolerance(record["peak_rss_bytes"], expected_mib)
    assert_value_within_tolerance(job.reported_peak_bytes, expected_mib)
    assert ledger_line["peak_rss_bytes"] == record["peak_rss_bytes"]
    assert (record["job_name"], record["cores"], record["verdict"]) == ("upgraded", 2, "fit")
    assert record["limits"]["address_space_bytes"] == GIB
    state_directory = cluster.node.state_dir
    wait_until(lambda: not list(state_directory.glob("jobs/[!.]*")), "the checkpoint's removal")


def kill_sampler_after_checkpoint(cluster):
    (checkpoint_path,) = cluster.node.state_dir.glob("jobs/[!.]*")
    peak_pattern = re.compile(rb'"peak_rss_bytes":1[56]\d{7}')
    wait_until(lambda: peak_pattern.search(checkpoint_path.read_bytes()), "a checkpointed peak")
    cluster.node.kill_processes(*cluster.node.get_sampler_pids())


@pytest.mark.parametrize(
    "released_names", [HOOK_PROGRAMS, ("sampler",)], ids=["released-hooks", "released-sampler"]
)
def test_mixed_versions_measure_job(cluster, released_directory, released_names):
    install_programs(cluster, released_directory, *released_names)
    job = submit_job_after_first_peak(cluster, later_mib=10)
    assert is_installed_sampler_running(cluster)
    assert_job_finishes_with_peak(cluster, job, FIRST_PEAK_MIB)
    assert job.record["nodes"][0]["gaps"] == []


def test_new_epilogue_finalizes_job_of_released_prologue_and_sampler(
    cluster, released_directory, current_directory
):
    install_programs(cluster, released_directory, *PROGRAM_NAMES)
    job = submit_job_after_first_peak(cluster, later_mib=10)
    install_programs(cluster, current_directory, *HOOK_PROGRAMS)
    assert_job_finishes_with_peak(cluster, job, FIRST_PEAK_MIB)
    assert job.record["nodes"][0]["gaps"] == []


@parametrize_by_peak_time
@pytest.mark.parametrize(
    "upgraded_names", [("sampler",), PROGRAM_NAMES], ids=["released-hooks", "new-hooks"]
)
def test_replaced_sampler_file_preserves_peak(
    cluster, released_directory, current_directory, upgraded_names, later_mib, expected_mib
):
    install_programs(cluster, released_directory, *PROGRAM_NAMES)
    job = submit_job_after_first_peak(cluster, later_mib)
    install_programs(cluster, current_directory, *upgraded_names)
    wait_until(lambda: is_installed_sampler_running(cluster), "the new sampler")
    assert_job_finishes_with_peak(cluster, job, expected_mib)


@parametrize_by_peak_time
def test_new_sampler_resumes_from_released_checkpoint(
    cluster, released_directory, current_directory, later_mib, expected_mib
):
    install_programs(cluster, released_directory, *PROGRAM_NAMES)
    job = submit_job_after_first_peak(cluster, later_mib)
    kill_sampler_after_checkpoint(cluster)
    install_programs(cluster, current_directory, *PROGRAM_NAMES)
    cluster.run_job("true")
    assert is_installed_sampler_running(cluster)
    assert_job_finishes_with_peak(cluster, job, expected_mib)


def test_new_epilogue_reads_released_checkpoint_without_sampler(
    cluster, released_directory, current_directory
):
    install_programs(cluster, released_directory, *PROGRAM_NAMES)
    job = submit_job_after_first_peak(cluster, later_mib=10)
    kill_sampler_after_checkpoint(cluster)
    install_programs(cluster, current_directory, *PROGRAM_NAMES)
    assert_job_finishes_with_peak(cluster, job, FIRST_PEAK_MIB)
    assert job.record["nodes"][0]["gaps"]
