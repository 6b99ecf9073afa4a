"""Jobs in the scheduler's cgroups and in pbsmem's own, in v1 and v2."""

import pytest
from cgroups import CGROUP_VERSIONS, CgroupVersion
from guest import HOME, MOM_COMMAND, MOM_PID, Guest, GuestJob
from harness.checks import MIB, assert_value_within_tolerance


class CgroupManager:
    def __init__(self, guest: Guest, cgroup_version: CgroupVersion) -> None:
        self.guest, self.cgroup_version = guest, cgroup_version

    def get_directories(self, name: str) -> list[str]:
        return [f"{root}/torque/{name}" for root in self.cgroup_version.roots]

    def create_cgroup(self, name: str, limit_mib: int) -> None:
        directories = self.get_directories(name)
        self.guest.run_shell(
            f"mkdir -p {' '.join(directories)}; "
            f"echo {limit_mib}M >{directories[0]}/{self.cgroup_version.limit_file}"
        )

    def build_attach_command(self, name: str, pid: str = "0") -> str:
        return "; ".join(f"echo {pid} >{item}/cgroup.procs" for item in self.get_directories(name))

    def submit_job(self, script: str, limit_mib: int = 200) -> GuestJob:
        """Starts a job. The MOM is in the job's cgroups only while it forks the starter."""
        job = self.guest.prepare_job(script)
        self.create_cgroup(job.id, limit_mib)
        self.guest.run_shell(self.build_attach_command(job.id, MOM_PID))
        job.start_job()
        self.guest.run_shell(
            "; ".join(f"echo {MOM_PID} >{r}/cgroup.procs" for r in self.cgroup_version.roots)
        )
        return job

    def remove_job_cgroups(self, job: GuestJob) -> None:
        """Kills the processes in the job's cgroups and removes these, as Torque does."""
        for directory in self.get_directories(job.id):
            self.guest.run_shell(
                f"for pid in $(cat {directory}/cgroup.procs); do kill -9 $pid; done"
            )
            self.guest.wait_until(f"rmdir {directory}")


@pytest.fixture(name="cgroup_version", scope="module", params=CGROUP_VERSIONS)
def get_cgroup_version(request):
    return CGROUP_VERSIONS[request.param]


@pytest.fixture(name="shared_guest", scope="module")
def boot_shared_guest(boot_guest, cgroup_version):
    with boot_guest() as booted_guest:
        booted_guest.run_shell(cgroup_version.setup_script)
        yield booted_guest


@pytest.fixture(name="cgroup_manager")
def create_cgroup_manager(guest, cgroup_version):
    return CgroupManager(guest, cgroup_version)


def test_sampler_detaches_from_cgroup_of_starting_job(guest, cgroup_manager):
    guest.run_shell("sync; echo 3 >/proc/sys/vm/drop_caches")
    first = cgroup_manager.submit_job("workload mark up await go")
    second = cgroup_manager.submit_job("workload await later hold 40 sleep 0.3")
    sampler = guest.get_sampler_pids()
    for pid in sampler:
        assert first.id not in guest.run_shell(f"cat /proc/{pid}/task/*/cgroup")
    first.create_marker("go")
    first.wait_for_completion()
    stat = guest.run_shell(f"cat {cgroup_manager.get_directories(first.id)[0]}/memory.stat")
    charged = dict(map(str.split, stat.splitlines()))
    # The exec releases the pages that the prologue touched before forking the sampler.
    assert int(charged["active_anon"]) + int(charged["inactive_anon"]) < MIB / 2

    cgroup_manager.remove_job_cgroups(first)
    second.create_marker("later")
    assert_value_within_tolerance(second.wait_for_completion().record["peak_rss_bytes"], 40)
    assert guest.get_sampler_pids() == sampler
    assert second.node_record["gaps"] == []


def test_process_attached_to_cgroup_is_attributed_to_job(guest, cgroup_manager):
    job = cgroup_manager.submit_job("workload await go")
    other = cgroup_manager.submit_job("workload await go")
    # Like an ssh session adopted by PAM: no ancestor, session or variable identifies the job.
    allocating_command = "/opt/bin/workload hold 60 sleep 0.6"
    guest.run_shell(
        f"{cgroup_manager.build_attach_command(job.id)}; "
        f"exec env -i /bin/setsid /bin/su alice -c '{allocating_command}'"
    )
    job.create_marker("go")
    assert_value_within_tolerance(job.wait_for_completion().record["peak_rss_bytes"], 60)
    assert_value_within_tolerance(other.wait_for_completion().record["peak_rss_bytes"], 0)


@pytest.mark.parametrize(
    ("script", "expected_mib"),
    [
        ("dd if=/dev/zero of=/dev/shm/data bs=1M count=60; workload hold 20 sleep 1.3", 80),
        ("dd if=/dev/zero of=/dev/shm/data bs=1M count=60", 60),
        ("workload segment /dev/shm/data 60 hold 20 sleep 1.3", 80),
    ],
    ids=["unmapped", "written at the end", "mapped"],
)
def test_tmpfs_data_is_counted_once(guest, cgroup_manager, script, expected_mib):
    job = cgroup_manager.submit_job(script).wait_for_completion()
    guest.run_shell("rm /dev/shm/data")
    assert_value_within_tolerance(job.record["peak_rss_bytes"], expected_mib)
    assert_value_within_tolerance(job.record["peak_held_bytes"], expected_mib)


def test_page_cache_in_cgroup_is_not_counted(guest, cgroup_manager):
    job = cgroup_manager.submit_job(
        "truncate -s 90M data; dd if=data of=/dev/null bs=1M; kill -9 $$", 60
    )
    assert_value_within_tolerance(job.wait_for_completion().record["peak_rss_bytes"], 2)
    assert job.record["verdict"] == "failed_other"
    stat = guest.run_shell(
        f"grep -E '^(cache|file) ' {cgroup_manager.get_directories(job.id)[0]}/memory.stat"
    )
    assert int(stat.split()[1]) > 50 * MIB


@pytest.mark.parametrize("script", ["workload hold 100", "workload sleep 0.3 hold 100; exit 1"])
def test_cgroup_oom_kill_reports_cgroup_limit(cgroup_manager, script):
    job = cgroup_manager.submit_job(script, limit_mib=50).wait_for_completion()
    assert job.record["verdict"] == "oom_killed"
    expected = {"program": "workload", "by_cgroup": True, "cgroup_limit_bytes": 50 * MIB}
    assert job.node_record["oom_kill"] == expected
    assert_value_within_tolerance(job.record["peak_rss_bytes"], 48)


def test_run_detects_oom_kill_in_enclosing_cgroup(guest, cgroup_manager):
    cgroup_manager.create_cgroup("session", 50)
    attach_command = cgroup_manager.build_attach_command("session")
    assert guest.run_standalone_job("workload hold 100", attach_command)["verdict"] == "oom_killed"
    assert guest.run_standalone_job("workload raise 9", attach_command)["verdict"] == "failed_other"


@pytest.mark.parametrize(
    "script",
    [
        "workload hold 80 sleep 0.3",
        "workload hold 80 fork 3 [ sleep 0.6 ] wait",
        "workload shared 80 sleep 1.3",
        "dd if=/dev/zero of=/dev/shm/data bs=64k count=1280; sleep 1; rm /dev/shm/data",
    ],
    ids=["private", "shared by forks", "shared mapping", "tmpfs file"],
)
def test_swapped_pages_are_counted_once(cgroup_manager, enabled_swap, script):
    record = cgroup_manager.submit_job(script, limit_mib=40).wait_for_completion().record
    assert record["exit_status"] == 0
    assert_value_within_tolerance(record["peak_held_bytes"], 80)
    assert_value_within_tolerance(record["peak_rss_bytes"], 38)


def list_own_cgroups(guest, cgroup_version):
    return guest.run_shell(f"find {cgroup_version.roots[0]} -type d -path '*pbsmem*'").split()


def assert_exact_cgroup_peak(guest, script, expected_mib):
    job = guest.run_job(script)
    assert job.node_record["accounting"] == "cgroup"
    assert_value_within_tolerance(job.record["peak_rss_bytes"], expected_mib)


@pytest.mark.parametrize(
    ("script", "expected_mib"),
    [
        ("workload sleep 0.3 fork 4 [ hold 20 meet 4 ] wait sleep 0.2", 80),
        ("workload hold 40 fork 2 [ write 20 meet 2 ] wait", 80),
        ("dd if=/dev/zero of=/dev/shm/data bs=1M count=60; usleep 300000; rm /dev/shm/data", 60),
        ("truncate -s 90M data; dd if=data of=/dev/null bs=1M; rm data", 3),
    ],
    ids=["joint spike", "forks that copy", "tmpfs file", "page cache"],
)
def test_own_cgroup_measures_peak_and_is_removed(guest, cgroup_version, script, expected_mib):
    assert_exact_cgroup_peak(guest, script, expected_mib)
    assert list_own_cgroups(guest, cgroup_version) == []


def test_mom_task_joins_own_cgroup(guest):
    task = "/opt/bin/workload sleep 0.5 fork 3 [ hold 20 meet 3 ] wait sleep 0.2"
    assert_exact_cgroup_peak(guest, f"{MOM_COMMAND} spawn $PBS_JOBID {task}", 60)


def test_policy_counts_tmpfs_data_in_own_cgroup(guest):
    guest.write_config(policy="kill", ram_per_core="30mb", policy_grace="100ms")
    job = guest.run_job("dd if=/dev/zero of=/dev/shm/data bs=1M count=50; sleep 20")
    guest.run_shell("rm /dev/shm/data")
    assert job.record["verdict"] == "policy_killed"


def test_residual_process_is_moved_to_mom_cgroup(guest, cgroup_version):
    job = guest.run_job("setsid sleep 100 >/dev/null 2>&1 & echo $! >pid; usleep 200000")
    assert job.node_record["outlived_by"] == ["sleep"]
    assert "pbsmem" not in guest.run_shell(f"p=$(cat {HOME}/pid); cat /proc/$p/cgroup; kill $p")
    assert list_own_cgroups(guest, cgroup_version) == []


def test_stale_cgroup_is_removed_by_next_job(guest, cgroup_version):
    guest.run_shell(f"mkdir -p {cgroup_version.roots[0]}/pbsmem/1.head+-9000000000")
    guest.run_job("true")
    assert list_own_cgroups(guest, cgroup_version) == []


def test_no_cgroup_is_created_if_disabled(guest):
    guest.write_config(job_cgroup="no")
    job = guest.run_job("cat /proc/self/cgroup >cgroups; usleep 200000")
    assert job.node_record["accounting"] == "processes"
    assert "pbsmem" not in guest.run_shell(f"cat {HOME}/cgroups")
