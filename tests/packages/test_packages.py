"""Each way to install pbsmem, on a stand-in node whose changes to /usr and /opt are its own.

The packages are those that scripts/package wrote to dist/, or those in PBSMEM_DIST.
"""

import filecmp
import os
import re
import shlex
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness.checks import wait_until
from harness.cluster import Cluster
from harness.installation import BUILD_DIRECTORY, SOURCE_DIRECTORY

DIST_DIRECTORY = Path(os.environ.get("PBSMEM_DIST", SOURCE_DIRECTORY / "dist")).resolve()
requires_packages = pytest.mark.skipif(
    not any(DIST_DIRECTORY.glob("*.deb")), reason="needs the packages from scripts/package"
)
RPM = "rpm --dbpath /var/lib/pbsmem-rpm"


@dataclass(frozen=True)
class InstallMethod:
    install: str
    upgrade: str
    remove: str
    prefix: str


INSTALL_METHODS = {
    "deb": InstallMethod(
        f"dpkg -i {DIST_DIRECTORY}/*.deb",
        f"dpkg -i {DIST_DIRECTORY}/*.deb",
        "dpkg -P pbsmem",
        "/usr",
    ),
    "rpm": InstallMethod(
        # On Debian, rpm does not know that glibc is installed.
        f"{RPM} -i --nodeps {DIST_DIRECTORY}/*.rpm",
        f"{RPM} -U --nodeps --force {DIST_DIRECTORY}/*.rpm",
        f"{RPM} -e pbsmem",
        "/usr",
    ),
    "tarball": InstallMethod(
        f"mkdir /opt/any && tar -C /opt/any -xf {DIST_DIRECTORY}/*.tar.gz",
        f"tar -C /opt/any -xf {DIST_DIRECTORY}/*.tar.gz",
        "rm -r /opt/any",
        "/opt/any/pbsmem",
    ),
}


def run_shell(cluster: Cluster, script: str, timeout: int = 300) -> str:
    environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "PBS_HOME": str(cluster.node.pbs_home)}
    return cluster.node.run_command("bash", "-ec", script, env=environment, timeout=timeout).stdout


@pytest.fixture(name="clean_cluster")
def create_cluster_without_hooks(make_cluster: Callable[..., Cluster]) -> Cluster:
    """A node with a prologue of its own and no pbsmem."""
    cluster = make_cluster(hooks=False)
    run_shell(
        cluster,
        f"""rm -r {cluster.prefix}
        for tree in usr var/lib var/log var/cache opt; do
          layer={cluster.node.directory}/layers/$tree
          mkdir -p $layer/upper $layer/work
          mount -t overlay -o lowerdir=/$tree,upperdir=$layer/upper,workdir=$layer/work x /$tree
        done
        # An overlay shows the host's installation again.
        rm -rf /usr/{{,local/}}{{bin,lib,libexec}}/pbsmem /opt/pbsmem
        : >/var/lib/dpkg/statoverride  # It names groups that the node does not have.
        printf '#!/bin/sh\\necho site prologue\\n' >$PBS_HOME/mom_priv/prologue
        chmod 500 $PBS_HOME/mom_priv/prologue""",
    )
    return cluster


def start_job(cluster: Cluster) -> Callable[[], str]:
    """Starts a job that holds 200 MiB. Returns a function that ends it and returns stdout."""
    for name in ("held", "go"):
        (cluster.workdir / name).unlink(missing_ok=True)
    job = cluster.submit_job(
        """ulimit -v
        perl -e '$a = "x"; $a x= 200 << 20; sleep 1; open F, ">held"; sleep 1 until -e "go"'""",
        resources="pvmem=1gb",
    )
    wait_until((cluster.workdir / "held").exists, "the job's memory")

    def finish_job() -> str:
        (cluster.workdir / "go").touch()
        assert job.wait_for_completion().status == 0
        assert job.stdout.startswith("site prologue\n1048576\n")
        return job.stdout

    return finish_job


def assert_job_measured(log: str) -> None:
    assert "Memory report" in log
    assert re.search(r"\b2[01]\d MiB", log), log


def is_installed_sampler_running(cluster: Cluster) -> bool:
    supervisor, _ = cluster.node.get_sampler_pids()
    return not os.readlink(f"/proc/{supervisor}/exe").endswith("(deleted)")


@pytest.mark.parametrize("name", INSTALL_METHODS)
@requires_packages
def test_running_jobs_continue_after_install_upgrade_and_removal(
    clean_cluster: Cluster, name: str
) -> None:
    method = INSTALL_METHODS[name]
    run_shell(clean_cluster, method.install)
    assert "Memory report" not in start_job(clean_cluster)()
    assert not clean_cluster.node.state_dir.exists()

    finish_job = start_job(clean_cluster)
    run_shell(
        clean_cluster, f"{method.prefix}/bin/pbsmem install && {method.prefix}/bin/pbsmem doctor"
    )
    finish_job()
    assert_job_measured(start_job(clean_cluster)())

    finish_job = start_job(clean_cluster)
    run_shell(clean_cluster, method.upgrade)
    run_shell(clean_cluster, f"{method.prefix}/bin/pbsmem install")
    wait_until(lambda: is_installed_sampler_running(clean_cluster), "the new sampler to take over")
    assert_job_measured(finish_job())

    # Package removal without a preceding `pbsmem uninstall`.
    finish_job = start_job(clean_cluster)
    run_shell(clean_cluster, method.remove)
    assert_job_measured(finish_job())
    start_job(clean_cluster)()
    assert len(clean_cluster.node.read_ledger()) == 5


@requires_packages
def test_running_job_continues_after_uninstall(clean_cluster: Cluster) -> None:
    run_shell(clean_cluster, INSTALL_METHODS["deb"].install + " && pbsmem install")
    finish_job = start_job(clean_cluster)
    run_shell(clean_cluster, "pbsmem uninstall && dpkg -P pbsmem")
    finish_job()
    assert "Memory report" not in start_job(clean_cluster)()


@requires_packages
def test_tarball_runs_on_glibc_2_17(clean_cluster: Cluster) -> None:
    run_shell(
        clean_cluster,
        f"""cp -a {SOURCE_DIRECTORY}/build-package/tools/*/sysroot/lib64 /opt/glibc
        tar -C /opt -xf {DIST_DIRECTORY}/*.tar.gz && cd /opt/pbsmem
        for program in bin/pbsmem libexec/pbsmem/*; do
          patchelf --set-interpreter /opt/glibc/ld-2.17.so $program
          patchelf --force-rpath --set-rpath /opt/glibc:/opt/pbsmem/lib/pbsmem $program
        done
        bin/pbsmem install && bin/pbsmem doctor""",
    )
    finish_job = start_job(clean_cluster)
    with open(f"/proc/{clean_cluster.node.get_sampler_pids()[1]}/maps") as maps:
        assert "/libc-2.17.so" in maps.read()
    assert_job_measured(finish_job())
    assert "alice" in run_shell(
        clean_cluster, "/opt/pbsmem/bin/pbsmem summary /var/spool/pbsmem/ledger"
    )


def copy_build_tree_to_clone(clone: Path) -> Path:
    """Copies the build under test into `clone` if it can be reused, and returns the build path.

    Files that equal the working tree's get its mtimes, so ninja recompiles only what differs. A
    file that was never committed is missing from the clone, and still fails the build.
    """
    cache = BUILD_DIRECTORY / "CMakeCache.txt"
    settings = (f"HOME_DIRECTORY:INTERNAL={SOURCE_DIRECTORY}", "BUILD_TYPE:STRING=Release")
    if BUILD_DIRECTORY.parent != SOURCE_DIRECTORY or not all(
        f"CMAKE_{setting}\n" in cache.read_text() for setting in settings
    ):
        return Path("build")
    for path in clone.rglob("*"):
        original = SOURCE_DIRECTORY / path.relative_to(clone)
        if original.is_file() and filecmp.cmp(original, path, shallow=False):
            os.utime(path, ns=(original.stat().st_atime_ns, original.stat().st_mtime_ns))
    subprocess.run(["cp", "-a", BUILD_DIRECTORY, clone], check=True)
    return Path(BUILD_DIRECTORY.name)


def test_new_clone_builds_installs_and_reports(clean_cluster: Cluster) -> None:
    clone = clean_cluster.root / "clone"
    subprocess.run(["git", "clone", "-q", f"file://{SOURCE_DIRECTORY}", clone], check=True)
    build_path = copy_build_tree_to_clone(clone)
    # A build tree holds absolute paths, so on the node the clone is mounted over the working tree.
    demo_output = run_shell(
        clean_cluster,
        f"""mount --bind {clone} {SOURCE_DIRECTORY}
        cd {SOURCE_DIRECTORY}
        PATH={shlex.quote(os.environ["PATH"])}  # for the compiler and CMake
        PBSMEM_BUILD={build_path} scripts/demo 2>&1
        cmake --install {build_path}
        cd /
        umount {SOURCE_DIRECTORY}
        rm -r {clone}
        /usr/local/bin/pbsmem install
        /usr/local/bin/pbsmem doctor""",
        timeout=1800,
    )
    print(demo_output)
    assert demo_output.count("Memory report") == 2
    assert_job_measured(start_job(clean_cluster)())
