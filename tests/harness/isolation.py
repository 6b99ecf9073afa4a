"""Hides the host's cgroups and any installed pbsmem from the tests and their child processes."""

import ctypes
import functools
import os
from pathlib import Path

from .installation import PREFIX

CLONE_NEWNS = 0x20000
MS_RDONLY, MS_REC, MS_PRIVATE = 0x1, 0x4000, 0x40000
MNT_DETACH = 0x2
# The prefixes in which the hooks search for the sampler.
SYSTEM_PREFIXES = (Path("/usr"), Path("/usr/local"), Path("/opt/pbsmem"))


def call_libc(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) != 0:
        errno = ctypes.get_errno()
        raise OSError(errno, f"{function}{arguments}: {os.strerror(errno)}")


def list_cgroup_mounts(pid: int | str = "thread-self") -> list[str]:
    """Returns the mount points of cgroup file systems and of anything under /sys/fs/cgroup."""
    mounts = map(str.split, Path(f"/proc/{pid}/mounts").read_text().splitlines())
    return [
        mount_point
        for _, mount_point, filesystem, *_ in mounts
        if filesystem in ("cgroup", "cgroup2") or mount_point.startswith("/sys/fs/cgroup")
    ]


@functools.cache
def enter_isolated_mount_namespace() -> None:
    """Moves the calling thread, and its later threads and children, to a new mount namespace.

    Needs CAP_SYS_ADMIN. The cgroup file systems are unmounted there, since a covered mount would
    still be listed in /proc/self/mountinfo. Installations other than PREFIX appear empty.
    """
    call_libc("unshare", CLONE_NEWNS)
    call_libc("mount", None, b"/", None, ctypes.c_ulong(MS_REC | MS_PRIVATE), None)
    while mount_points := list_cgroup_mounts():
        call_libc("umount2", os.fsencode(mount_points[-1]), MNT_DETACH)
    for prefix in set(SYSTEM_PREFIXES) - {PREFIX}:
        for directory in (prefix / "libexec/pbsmem", prefix / "lib/pbsmem"):
            if directory.is_dir():
                flags = ctypes.c_ulong(MS_RDONLY)
                call_libc("mount", b"hidden", bytes(directory), b"tmpfs", flags, b"mode=755")
