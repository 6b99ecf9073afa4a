"""Shell scripts with a known peak. They need only `workload` and a writable directory."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    script: str
    expected_mib: float
    # The kernel's exit record of a process is its main thread's, so it can come too early.
    has_upper_bound: bool = True


def build_standard_workloads(mib: int) -> dict[str, Workload]:
    """Returns the workloads on which tools are compared. All but the last peak at `mib`."""
    quarter_mib = mib // 4
    return {
        "steady": Workload(f"workload hold {mib} sleep 1.2", mib),
        "100 ms spike": Workload(f"workload sleep 0.3 spike {mib} 0.1 sleep 0.5", mib),
        "short-lived child": Workload(
            f"workload sleep 0.55 fork 1 [ exec [ hold {mib} ] ] wait sleep 0.3", mib
        ),
        "8 idle forks": Workload(f"workload hold {mib} fork 8 [ sleep 1.2 ] wait", mib),
        "4 together": Workload(
            f"workload fork 4 [ hold {quarter_mib} meet 4 sleep 0.5 ] wait", mib
        ),
        "4 in turn": Workload(f"workload repeat 4 [ fork 1 [ hold {mib} sleep 0.1 ] wait ]", mib),
        "shared memory": Workload(
            f"workload shared {mib} fork 4 [ read meet 4 sleep 0.8 ] wait", mib
        ),
        "daemon": Workload(f"workload daemon [ hold {mib} sleep 0.8 mark up ] await up", mib),
        "large file read": Workload(
            f"truncate -s {2 * mib}M data; dd if=data of=/dev/null bs=1M status=none; rm data", 3
        ),
    }


# Cases that other tools are reported to measure incorrectly.
REGRESSION_WORKLOADS = {
    "freed before any poll": Workload("workload spike 300 0 sleep 0.4", 300),
    "a job of 300 ms": Workload("workload hold 500 sleep 0.1", 500),
    "8 forks that read": Workload("workload hold 200 fork 8 [ read sleep 0.6 ] wait", 200),
    "one segment mapped by 4": Workload(
        "for i in 1 2 3 4; do workload segment /dev/shm/$$ 200 sleep 1 & done; wait;"
        " rm /dev/shm/$$",
        200,
    ),
    "a spawn blocked before exec": Workload("workload hold 200 vfork 0.6 [ sleep 0 ] wait", 200),
    "setsid": Workload("(setsid workload hold 200 sleep 0.5 mark up &); workload await up", 200),
    "a thread's child": Workload(
        "workload threads 1 [ sleep 0.2 fork 1 [ exec [ hold 200 sleep 0.4 ] ] wait ] join", 200
    ),
    "16 threads": Workload("workload hold 200 threads 16 [ sleep 0.5 ] join", 200),
    "the main thread exits": Workload(
        "workload main-exits [ sleep 0.2 hold 200 sleep 0.5 ]", 200, has_upper_bound=False
    ),
    "forks that copy": Workload(
        "workload hold 100 fork 3 [ sleep 0.2 write 60 meet 3 sleep 0.6 ] wait", 280
    ),
    "a spike beside a steady process": Workload(
        "workload hold 150 fork 1 [ exec [ sleep 0.4 spike 150 0 sleep 0.3 ] ] wait", 300
    ),
    "a spike of huge pages": Workload("workload thp sleep 0.3 spike 400 0 sleep 0.3", 400),
    "forks that grow in huge pages": Workload(
        "workload thp hold 150 sleep 0.3 fork 2 [ free hold 120 meet 2 sleep 0.8 ] wait", 390
    ),
    "a fork that unmaps inherited pages": Workload(
        "workload hold 200 sleep 0.3 fork 1 [ free sleep 0.4 ] wait", 200
    ),
}

# No process maps this memory at the peak, so only a cgroup can measure it.
UNMAPPED_MEMORY_WORKLOADS = {
    "a tmpfs file": Workload(
        "dd if=/dev/zero of=/dev/shm/data bs=1M count=100; sleep 1.5; rm /dev/shm/data", 100
    ),
    "a memfd": Workload("workload memfd 100 sleep 1.5", 100),
    "a tmpfs file written last": Workload("dd if=/dev/zero of=/dev/shm/last bs=1M count=100", 100),
}

# Peaks that sampling the processes cannot find.
CGROUP_WORKLOADS = UNMAPPED_MEMORY_WORKLOADS | {
    "4 peak together for an instant": Workload(
        "workload sleep 1.3 fork 4 [ hold 25 meet 4 ] wait sleep 0.3", 100
    ),
    "32 forks copy for an instant": Workload(
        "workload hold 68 fork 32 [ sleep 1 write 1 meet 32 ] wait", 100
    ),
    "32 forks copy and hold": Workload(
        "workload hold 68 fork 32 [ sleep 1 write 1 meet 32 sleep 1 ] wait", 100
    ),
    "32 idle forks": Workload("workload hold 100 fork 32 [ sleep 1 ] wait", 100),
    "a pool of 4 after 8 others": Workload(
        "workload hold 28 repeat 8 [ fork 4 [ sleep 0.1 ] wait ]"
        " fork 4 [ write 18 meet 4 sleep 0.5 ] wait",
        100,
    ),
    "4 long-lived ranks hold for 0.3 s": Workload(
        "workload fork 4 [ sleep 1.5 hold 25 meet 4 sleep 0.3 free sleep 1 ] wait", 100
    ),
    "500 ranks hold for 0.3 s": Workload(
        "workload fork 500 [ sleep 1 hold 1 meet 500 sleep 0.3 free sleep 0.5 ] wait", 515
    ),
    "a joint peak above page cache": Workload(
        "truncate -s 150M data; dd if=data of=/dev/null bs=1M status=none; sleep 1;"
        " workload fork 4 [ hold 25 meet 4 ] wait sleep 0.3; rm data",
        100,
    ),
}
