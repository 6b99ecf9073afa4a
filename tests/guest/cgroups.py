"""Mounts a guest's cgroups: v1 as Torque has them, and the same tree in v2."""

from dataclasses import dataclass

CGROUP_ROOT = "/sys/fs/cgroup"


@dataclass(frozen=True)
class CgroupVersion:
    setup_script: str
    roots: tuple[str, ...]  # the memory controller's first
    limit_file: str


CGROUP_VERSIONS = {
    "v1": CgroupVersion(
        f"""mount -t tmpfs cgroup {CGROUP_ROOT}; cd {CGROUP_ROOT}
        for c in memory cpuset cpu,cpuacct; do mkdir $c; mount -t cgroup -o $c $c $c; done
        echo 1 >cpuset/cgroup.clone_children""",
        (f"{CGROUP_ROOT}/memory", f"{CGROUP_ROOT}/cpuset", f"{CGROUP_ROOT}/cpu,cpuacct"),
        "memory.limit_in_bytes",
    ),
    "v2": CgroupVersion(
        f"""mount -t cgroup2 cgroup {CGROUP_ROOT}; cd {CGROUP_ROOT}; mkdir torque
        for d in . torque; do echo +memory +cpuset >$d/cgroup.subtree_control; done""",
        (CGROUP_ROOT,),
        "memory.max",
    ),
}
