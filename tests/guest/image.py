"""The guest's root disk, made from Debian's packages and the build under test."""

import re
import shutil
from pathlib import Path

from harness.node import HOOK_NAMES, USER_IDS
from kernel import capture_output

GUEST_DIRECTORY = Path(__file__).parent


def make_disk_image(staging_directory: Path, directory: Path) -> Path:
    root = directory / "root"
    for name in ("bin", "dev", "etc", "home/alice", "proc", "sys", "tmp", "usr/sbin", "var/spool"):
        (root / name).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    shutil.copytree(staging_directory, root / "opt", symlinks=True)
    shutil.copy(GUEST_DIRECTORY / "init", root)
    shutil.copy(GUEST_DIRECTORY / "sendmail", root / "usr/sbin")
    busybox = Path(shutil.copy(shutil.which("busybox"), root / "bin"))
    for applet in set(capture_output(busybox, "--list").split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")

    programs = [
        staging_directory / "pbsmem/bin/pbsmem",
        *(staging_directory / "pbsmem/libexec/pbsmem").iterdir(),
    ]
    for library in map(Path, set(re.findall(r"(/\S+) \(0x", capture_output("ldd", *programs)))):
        if not library.is_relative_to(staging_directory):
            # The guest has no ld.so.cache to find a library outside the standard directories by.
            library_directory = (
                library.parent if library.name.startswith("ld-") else Path("/usr/lib")
            )
            (root / library_directory.relative_to("/")).mkdir(parents=True, exist_ok=True)
            shutil.copy(library, root / library_directory.relative_to("/"))

    uid = USER_IDS["alice"]
    (root / "etc/passwd").write_text(
        f"root:x:0:0::/:/bin/sh\nalice:x:{uid}:{uid}::/home/alice:/bin/sh\n"
    )
    (root / "etc/group").write_text(f"root:x:0:\nalice:x:{uid}:\n")
    mom_priv = root / "var/pbs/mom_priv"
    mom_priv.mkdir(parents=True)
    for hook in HOOK_NAMES:
        (mom_priv / hook).symlink_to(f"/opt/pbsmem/libexec/pbsmem/{hook.split('.')[0]}")

    disk = directory / "disk"
    mke2fs = shutil.which("mke2fs", path="/usr/sbin:/sbin")
    capture_output(mke2fs, "-q", "-t", "ext4", "-O", "^has_journal", "-d", root, disk, "1G")
    return disk
