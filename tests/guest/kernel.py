"""The guest's kernel, and an initramfs that loads its disk driver, from a Debian package."""

import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness.installation import BUILD_DIRECTORY

DEFAULT_PACKAGE = "linux-image-cloud-amd64"
# In dependency order. NVMe needs no module, but its driver removes a disk after a timeout.
MODULE_NAMES = (
    "virtio_ring",
    "virtio",
    "virtio_pci_legacy_dev",
    "virtio_pci_modern_dev",
    "virtio_pci",
    "virtio_blk",
)
INITRAMFS_SCRIPT = """#!/busybox sh
for module in /*.ko*; do /busybox insmod $module; done
/busybox mount -t devtmpfs dev /mnt
/busybox mount -t ext4 /mnt/vda /mnt
exec /busybox switch_root /mnt /init
"""


@dataclass(frozen=True)
class Kernel:
    image: Path
    initramfs: Path


def capture_output(*argv: str | Path, cwd: Path | None = None) -> str:
    return subprocess.run(argv, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def download_default_package(directory: Path) -> Path:
    name = re.search(r"Depends: (\S+)", capture_output("apt-cache", "depends", DEFAULT_PACKAGE))[1]
    capture_output("apt-get", "-qq", "download", name, cwd=directory)
    return next(directory.glob("*.deb"))


def unpack_kernel(package: Path, directory: Path, kernel: Kernel) -> None:
    unpack = "dpkg-deb --fsys-tarfile \"$0\" | tar x --wildcards './boot/vmlinuz-*' '*/virtio*.ko*'"
    capture_output("sh", "-c", unpack, package, cwd=directory)
    root = directory / "initramfs"
    (root / "mnt").mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), root)
    (root / "init").write_text(INITRAMFS_SCRIPT)
    (root / "init").chmod(0o755)
    for index, name in enumerate(MODULE_NAMES):
        for module in list(directory.rglob(f"{name}.ko*")):
            module.rename(root / f"{index}-{module.name}")
    capture_output("sh", "-c", 'ls | busybox cpio -o -H newc >"$0"', kernel.initramfs, cwd=root)
    next(directory.glob("boot/vmlinuz-*")).rename(kernel.image)


def get_kernel() -> Kernel:
    """Returns that of PBSMEM_GUEST_KERNEL, or else Debian's, cached in the build tree."""
    configured_path = os.environ.get("PBSMEM_GUEST_KERNEL")
    package = Path(configured_path).resolve(strict=True) if configured_path else None
    cache_directory = BUILD_DIRECTORY / "guest" / (package.stem if package else DEFAULT_PACKAGE)
    kernel = Kernel(cache_directory / "vmlinuz", cache_directory / "initramfs")
    if not kernel.image.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache_directory) as name:
            unpack_kernel(package or download_default_package(Path(name)), Path(name), kernel)
    return kernel
