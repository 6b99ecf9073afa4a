"""A QEMU guest with no network, run as a Torque node by a root with every capability."""

import itertools
import json
import re
import select
import shlex
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from kernel import Kernel

RAM_MIB = 512
FAST_BOOT_OPTIONS = "quiet nokaslr mitigations=off cryptomgr.notests tsc=reliable no_timer_check"
SWAP_DEVICE = "/dev/vdb"
# The timeout of each command. Only a failing test reaches it.
TIMEOUT_S = 240
MOM_COMMAND = "/opt/sbin/pbs_mom /var/pbs"
MOM_PID = "$(head -n 1 /var/pbs/mom_priv/mom.lock)"
SAMPLER_PID_FILE = "/var/spool/pbsmem/pid"
HOME = "/home/alice"


class Guest:
    def __init__(self, kernel: Kernel, disk: Path, directory: Path, ram_mib: int = RAM_MIB) -> None:
        self.console = directory / "console"
        swap = directory / "swap"
        with swap.open("wb") as file:
            file.truncate(256 << 20)
        options = {
            "-m": [ram_mib],
            "-nic": ["none"],
            "-display": ["none"],
            # 1 ns of virtual time per instruction, so that races do not depend on host load.
            "-icount": ["shift=0"],
            "-kernel": [kernel.image],
            "-initrd": [kernel.initramfs],
            "-append": [f"console=ttyS0 panic=-1 {FAST_BOOT_OPTIONS}"],
            "-drive": [
                f"file={disk},format=raw,if=virtio,snapshot=on",
                f"file={swap},format=raw,if=virtio,cache=unsafe",
            ],
            "-serial": [f"file:{self.console}", "stdio"],
        }
        arguments = [str(w) for name, values in options.items() for v in values for w in (name, v)]
        self._qemu = subprocess.Popen(
            ["qemu-system-x86_64", "-nodefaults", "-no-reboot", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self._job_numbers = itertools.count(1)

    def wait_for_prompt(self) -> tuple[int, str]:
        """Returns the last command's status and output. The first prompt signals boot."""
        text = b""
        while not (end := re.search(rb"@@ (\d+)\n$", text)):
            ready = select.select([self._qemu.stdout], [], [], TIMEOUT_S)[0]
            chunk = ready and self._qemu.stdout.read(1 << 16)
            if not chunk:
                self.close()
                raise AssertionError(
                    f"guest exited or timed out after {TIMEOUT_S} s: {text}\n"
                    f"{self.console.read_text()}"
                )
            text += chunk
        return int(end[1]), text[: end.start()].decode(errors="replace")

    def run_shell(self, script: str) -> str:
        """Runs `script` as root under `set -e`, asserts status 0 and returns the output."""
        self._qemu.stdin.write(f'(set -e\n{script}\n); echo "@@ $?"\n'.encode())
        status, text = self.wait_for_prompt()
        assert status == 0, f"{script}\n{text}"
        return text.strip()

    def wait_until(self, condition: str) -> None:
        self.run_shell(f"n=0; until {condition}; do [ $((n += 1)) -lt 2400 ]; usleep 50000; done")

    def write_config(self, text: str = "", **settings: str) -> None:
        lines = "".join(f"{key} = {value}\n" for key, value in settings.items())
        self.run_shell(f"echo {shlex.quote(lines + text)} >/etc/pbsmem.conf")

    def get_sampler_pids(self) -> tuple[int, int]:
        """Returns the pids of the sampler's supervisor and worker."""
        pids = self.run_shell(
            f"p=$(cat {SAMPLER_PID_FILE}); echo $p; cat /proc/$p/task/$p/children"
        ).split()
        return int(pids[0]), int(pids[1])

    def stop_sampler(self) -> None:
        self.run_shell(f"[ ! -e {SAMPLER_PID_FILE} ] || kill $(cat {SAMPLER_PID_FILE})")
        self.wait_until(f"[ ! -e {SAMPLER_PID_FILE} ]")

    def count_oom_kills(self) -> int:
        return int(self.run_shell("grep '^oom_kill ' /proc/vmstat").split()[1])

    def prepare_job(
        self, script: str, cores: int = 1, request: str = "", **keys: str
    ) -> "GuestJob":
        number = next(self._job_numbers)
        mom_keys = {
            "script": script + "\n",
            "path": "/opt/bin:/bin",
            "home": HOME,
            "workdir": HOME,
            "Output_Path": f"node1:{HOME}/job.o{number}",
            "request": f"nodes=1:ppn={cores}{request and ','}{request}",
            "hosts": "+".join(["node1"] * cores),
            "exec_host": f"node1/0-{cores - 1}",
            "Job_Owner": "alice@node1",
        }
        return GuestJob(self, number, mom_keys | keys)

    def submit_job(self, script: str, **options: Any) -> "GuestJob":
        return self.prepare_job(script, **options).start_job()

    def run_job(self, script: str, **options: Any) -> "GuestJob":
        return self.submit_job(script, **options).wait_for_completion()

    def run_standalone_job(self, script: str, setup_script: str = "") -> dict[str, Any]:
        """Returns the record of `pbsmem run` as alice. `setup_script` runs first, as root."""
        command = "cd $(mktemp -d); PATH=/opt/bin:/bin /opt/pbsmem/bin/pbsmem run -- sh -c "
        command += f"{shlex.quote(script)} >log 2>&1; cat pbsmem-*.json"
        return json.loads(
            self.run_shell(f"{setup_script}\nexec su alice -c {shlex.quote(command)}")
        )

    def close(self) -> None:
        self._qemu.kill()
        self._qemu.communicate()


@dataclass
class GuestJob:
    guest: Guest
    number: int
    keys: dict[str, str]

    @property
    def id(self) -> str:
        return f"{self.number}.head"

    def start_job(self) -> "GuestJob":
        """Returns once the prologue has run."""
        assignments = shlex.join(f"{key}={value}" for key, value in self.keys.items())
        self.guest.run_shell(f"{MOM_COMMAND} start {self.id} {assignments} >/tmp/{self.id} 2>&1 &")
        self.guest.wait_until(f"grep -qs '^{self.id} prologue ended' /var/pbs/hooks.log")
        return self

    def wait_for_marker(self, marker_name: str) -> None:
        self.guest.wait_until(f"[ -e {HOME}/{marker_name} ]")

    def create_marker(self, marker_name: str) -> None:
        self.guest.run_shell(f"touch {HOME}/{marker_name}")

    def wait_for_completion(self) -> "GuestJob":
        """Waits for the script to exit, then runs the epilogue."""
        self.guest.wait_until(f"[ -s /tmp/{self.id} ]")
        self.guest.run_shell(f"{MOM_COMMAND} finish {self.id}")
        return self

    @cached_property
    def record(self) -> dict[str, Any]:
        return json.loads(self.guest.run_shell(f"cat {HOME}/pbsmem-{self.number}.json"))

    @property
    def node_record(self) -> dict[str, Any]:
        return self.record["nodes"][0]

    @property
    def report(self) -> str:
        """The job's stdout, with whitespace normalized."""
        return " ".join(self.guest.run_shell(f"cat /var/pbs/spool/{self.id}.OU").split())
