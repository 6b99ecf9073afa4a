"""Fixtures for tests that drive the installed programs."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import real_cluster  # noqa: E402
from harness.cluster import Cluster  # noqa: E402
from harness.installation import (  # noqa: E402
    PREFIX,
    SANITIZED,
    SCRATCH_DIRECTORY,
    stage_installation,
)
from harness.isolation import enter_isolated_mount_namespace  # noqa: E402

HOOK_LIMITS_S = {"prologue": 2, "prologue.parallel": 2, "epilogue.parallel": 2, "epilogue": 15}
# Covers an instrumented program's startup and its checks at exit.
SANITIZER_MARGIN_S = 1 if SANITIZED else 0
SANITIZER_ERROR = re.compile(r"(ERROR|WARNING): \w+Sanitizer: |runtime error: ")


def pytest_configure() -> None:
    os.environ.setdefault("PBSMEM_PREFIX", str(PREFIX))
    # Without CAP_SYS_ADMIN this fails again in each fixture that runs a hook or the sampler.
    with contextlib.suppress(PermissionError):
        enter_isolated_mount_namespace()


@pytest.fixture(name="staging_directory", scope="session")
def create_staging_directory() -> Iterator[Path]:
    os.umask(0o022)
    directory = Path(tempfile.mkdtemp(prefix="pbsmem-staged-", dir=SCRATCH_DIRECTORY))
    yield stage_installation(directory)
    shutil.rmtree(directory)


def assert_hooks_succeeded(cluster: Cluster) -> None:
    for node in cluster.nodes.values():
        print(f"syslog of {node.name}:", *(line[:400] for line in node.syslog[-40:]), sep="\n")
    for node in cluster.nodes.values():
        for run in node.read_hook_runs():
            if run.job_id not in cluster.killed_hook_job_ids:
                assert run.status == 0, run
                # Time spent waiting for a CPU depends on the machine's load, not on the hook.
                own_seconds = run.seconds - run.run_queue_seconds
                assert own_seconds < HOOK_LIMITS_S[run.name] + SANITIZER_MARGIN_S, run


@pytest.fixture(name="session_home", scope="session", autouse=True)
def create_session_home() -> Iterator[Path]:
    """Replaces HOME, so that no test reads or writes the real ~/.local/state/pbsmem."""
    with (
        tempfile.TemporaryDirectory(prefix="pbsmem-home-", dir=SCRATCH_DIRECTORY) as path,
        pytest.MonkeyPatch.context() as monkeypatch,
    ):
        os.chmod(path, 0o755)
        monkeypatch.setenv("HOME", path)
        monkeypatch.delenv("XDG_STATE_HOME", raising=False)
        yield Path(path)


@pytest.fixture(name="home_directory", autouse=True)
def create_home_directory(session_home: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """Each test's own empty HOME. It is world-writable, since tests run pbsmem as other users."""
    path = Path(tempfile.mkdtemp(dir=session_home))
    path.chmod(0o777)
    monkeypatch.setenv("HOME", str(path))
    return path


@pytest.fixture(name="sanitizer_logs", autouse=True)
def check_sanitizer_logs(monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    """Fails a test on any sanitizer report. The sampler has no stderr, so reports go to files."""
    if not SANITIZED:
        yield
        return
    with tempfile.TemporaryDirectory(prefix="pbsmem-sanitizer-", dir=SCRATCH_DIRECTORY) as path:
        os.chmod(path, 0o1777)
        for variable in ("ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"):
            monkeypatch.setenv(variable, f"log_path={path}/report", prepend=":")
        yield
        reports = "".join(log.read_text(errors="replace") for log in Path(path).iterdir())
    if SANITIZER_ERROR.search(reports):
        pytest.fail(reports, pytrace=False)


@pytest.fixture
def make_cluster(staging_directory: Path) -> Iterator[Callable[..., Cluster]]:
    """A factory that takes Cluster's options. Teardown asserts each hook's status and duration."""
    if os.geteuid() != 0:
        pytest.skip("needs root")
    with contextlib.ExitStack() as stack:

        def create_cluster(**options: object) -> Cluster:
            cluster = stack.enter_context(Cluster(staging_directory, **options))
            stack.callback(assert_hooks_succeeded, cluster)
            return cluster

        yield create_cluster


@pytest.fixture(name="cluster")
def create_single_node_cluster(make_cluster: Callable[..., Cluster]) -> Cluster:
    """One stand-in Torque node."""
    return make_cluster()


@pytest.fixture(name="cluster_by_event_mode", params=["events", "no-events"])
def create_cluster_by_event_mode(
    request: pytest.FixtureRequest, make_cluster: Callable[..., Cluster]
) -> Cluster:
    """One node, parametrized: with the kernel's process events, and without."""
    return make_cluster(events=request.param == "events")


REAL_CLUSTER_PARAMS = ["real"] if real_cluster.REMOTE_SHELL else []


def create_qsub_cluster(request: pytest.FixtureRequest) -> Cluster | real_cluster.RealCluster:
    if request.param != "real":
        return request.getfixturevalue("make_cluster")(events=request.param != "no-events")
    cluster = real_cluster.RealCluster(request.getfixturevalue("staging_directory"))
    request.addfinalizer(cluster.close)
    return cluster


@pytest.fixture(name="qsub_cluster", params=["stand-in", *REAL_CLUSTER_PARAMS])
def get_qsub_cluster(request: pytest.FixtureRequest) -> Cluster | real_cluster.RealCluster:
    """For tests that need only qsub. They also run on the cluster in PBSMEM_TEST_CLUSTER."""
    return create_qsub_cluster(request)


@pytest.fixture(
    name="qsub_cluster_by_event_mode", params=["events", "no-events", *REAL_CLUSTER_PARAMS]
)
def get_qsub_cluster_by_event_mode(
    request: pytest.FixtureRequest,
) -> Cluster | real_cluster.RealCluster:
    """`qsub_cluster`, with the stand-in node both with and without process events."""
    return create_qsub_cluster(request)


@pytest.fixture(name="rscript_path")
def find_rscript_path() -> str:
    return shutil.which("Rscript") or pytest.skip("needs R")
