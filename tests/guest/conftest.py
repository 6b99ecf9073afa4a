"""The tests of a module share one guest, which is reset after each test."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from guest import HOME, SWAP_DEVICE, Guest
from harness.installation import SCRATCH_DIRECTORY
from image import make_disk_image
from kernel import get_kernel

PACKAGE_BY_PROGRAM = {"qemu-system-x86_64": "qemu-system-x86", "busybox": "busybox-static"}


@pytest.fixture(scope="session")
def boot_guest(
    staging_directory: Path,
) -> Iterator[Callable[[], contextlib.AbstractContextManager[Guest]]]:
    for program, package in PACKAGE_BY_PROGRAM.items():
        if not shutil.which(program):
            pytest.skip(f"needs {package}")
    with tempfile.TemporaryDirectory(
        prefix="pbsmem-guest-", dir=SCRATCH_DIRECTORY
    ) as scratch_directory:
        disk = make_disk_image(staging_directory, Path(scratch_directory))

        @contextlib.contextmanager
        def open_guest() -> Iterator[Guest]:
            directory = Path(tempfile.mkdtemp(dir=scratch_directory))
            with contextlib.closing(Guest(get_kernel(), disk, directory)) as shared_guest:
                shared_guest.wait_for_prompt()
                yield shared_guest

        yield open_guest


@pytest.fixture(name="shared_guest", scope="module")
def boot_shared_guest(
    boot_guest: Callable[[], contextlib.AbstractContextManager[Guest]],
) -> Iterator[Guest]:
    with boot_guest() as booted_guest:
        yield booted_guest


@pytest.fixture(name="guest")
def prepare_guest(shared_guest: Guest) -> Iterator[Guest]:
    """The module's guest, with no running sampler and no configuration."""
    yield shared_guest
    shared_guest.stop_sampler()
    print(
        shared_guest.run_shell(
            "cat /dev/shm/syslog; : >/dev/shm/syslog; dmesg -c | grep Killed || :"
        )
    )
    failed_hooks = shared_guest.run_shell("grep ' ended [^0]' /var/pbs/hooks.log 2>/dev/null || :")
    shared_guest.run_shell(f"rm -rf /etc/pbsmem.conf /var/pbs/hooks.log /tmp/* {HOME}/*")
    assert not failed_hooks


@pytest.fixture(name="enabled_swap")
def enable_swap(guest: Guest) -> Iterator[None]:
    guest.run_shell(f"mkswap {SWAP_DEVICE}; swapon {SWAP_DEVICE}")
    yield
    guest.run_shell(f"swapoff {SWAP_DEVICE}")
