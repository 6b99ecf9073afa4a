"""One stand-in node: its namespaces, its MOM, its syslog and pbsmem's state there."""

import contextlib
import json
import os
import socket
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path
from signal import SIGKILL, SIGSTOP
from typing import Any, TextIO

from .checks import TIMEOUT_S, wait_until
from .isolation import enter_isolated_mount_namespace, list_cgroup_mounts

HOOK_NAMES = ("prologue", "prologue.parallel", "epilogue", "epilogue.parallel")
USER_IDS = {"alice": 61001, "bob": 61002}


@dataclass(frozen=True)
class HookRun:
    job_id: str
    name: str
    status: int
    seconds: float
    # The part of `seconds` in which the hook or the MOM was runnable but had no CPU.
    run_queue_seconds: float = 0


class Node:
    """`isolation` is "" for a node with process events, "net" or "pid" for one without."""

    def __init__(self, root: Path, name: str, isolation: str, shared_home: bool) -> None:
        enter_isolated_mount_namespace()
        self.root, self.name, self.isolation = root, name, isolation
        self.directory = root / name
        self.pbs_home = self.directory / "pbs"
        self.mom_priv = self.pbs_home / "mom_priv"
        # Mounted on the node at the default path, /var/spool/pbsmem.
        self.state_dir = self.directory / "spool/pbsmem"
        self.environment = {"PATH": "/bin:/usr/bin", "LANG": "C.UTF-8"}
        self.environment |= {k: v for k, v in os.environ.items() if k.endswith("SAN_OPTIONS")}
        self.syslog: list[str] = []
        for directory in (self.mom_priv, self.state_dir.parent, self.directory / "scratch"):
            directory.mkdir(parents=True)
        self._syslog_socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._syslog_socket.bind(str(self.directory / "log"))
        (self.directory / "log").chmod(0o666)
        self._syslog_thread = threading.Thread(target=self._collect_syslog, daemon=True)
        self._syslog_thread.start()
        unshare_options = {"": [], "net": ["--net"], "pid": ["--pid", "--fork", "--mount-proc"]}[
            isolation
        ]
        home_mode = "shared" if shared_home else "private"
        self._init_process = subprocess.Popen(
            [
                "unshare",
                "--mount",
                "--uts",
                *unshare_options,
                root / "bin/boot-node",
                root,
                name,
                home_mode,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._init_process.stdout and self._init_process.stdout.readline() == b"ready\n"
        self._namespace = os.readlink(f"/proc/{self._init_process.pid}/ns/mnt")
        assert self._namespace != os.readlink("/proc/self/ns/mnt")
        assert not list_cgroup_mounts(self._init_process.pid)
        self._init_pids = set(self.list_pids())

    def _collect_syslog(self) -> None:
        while message := self._syslog_socket.recv(1 << 18):
            self.syslog.append(message.decode(errors="replace"))

    def resolve_path(self, node_path: str | Path) -> Path:
        """Returns the host path of `node_path`, resolved in the node's mount namespace."""
        return Path(f"/proc/{self._init_process.pid}/root{node_path}")

    def build_command(self, *argv: str | Path, user: str = "root") -> list[str]:
        """Returns the nsenter command line that runs `argv` on the node as `user`."""
        namespace_directory = f"/proc/{self._init_process.pid}/ns"
        nsenter_argv = [
            "nsenter",
            f"--mount={namespace_directory}/mnt",
            f"--uts={namespace_directory}/uts",
        ]
        nsenter_argv += {
            "net": [f"--net={namespace_directory}/net"],
            "pid": [f"--pid={namespace_directory}/pid_for_children"],
        }.get(self.isolation, [])
        if user != "root":
            nsenter_argv += [f"--setuid={USER_IDS[user]}", f"--setgid={USER_IDS[user]}"]
        return [*nsenter_argv, *map(str, argv)]

    def run_command(
        self, *argv: str | Path, user: str = "root", check: bool = True, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        options = {"env": self.environment, "timeout": TIMEOUT_S} | options
        result = subprocess.run(
            self.build_command(*argv, user=user), capture_output=True, text=True, **options
        )
        assert not check or result.returncode == 0, result
        return result

    def install_hooks(self, names: tuple[str, ...] = HOOK_NAMES) -> None:
        for name in names:
            program = self.root / "pbsmem/libexec/pbsmem" / name.split(".")[0]
            (self.mom_priv / name).symlink_to(program)

    def start_mom(self, *wrapper: str) -> None:
        self.run_command(
            "prlimit", "--stack=8388608:", *wrapper, self.root / "sbin/pbs_mom", self.pbs_home
        )

    def get_mom_pid(self) -> int:
        return self.get_host_pid(int((self.mom_priv / "mom.lock").read_text().split()[0]))

    def stop_mom(self) -> None:
        """Kills the MOM. Its jobs keep running."""
        self.kill_processes(self.get_mom_pid())

    def send_request(self, *tokens: str) -> TextIO:
        """Sends the MOM a request and returns its replies."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self.pbs_home / "socket"))
            connection.settimeout(TIMEOUT_S)
            connection.sendall("".join(word + "\0" for word in tokens).encode())
            connection.shutdown(socket.SHUT_WR)
            return connection.makefile()

    def _read_hook_events(self, event: str) -> list[list[str]]:
        log = self.pbs_home / "hooks.log"
        lines = log.read_text().splitlines() if log.exists() else []
        return [tokens for tokens in map(str.split, lines) if tokens[2] == event]

    def read_hook_runs(self) -> list[HookRun]:
        return [
            HookRun(w[0], w[1], int(w[3]), *map(float, w[4:]))
            for w in self._read_hook_events("ended")
        ]

    def wait_for_hook_pid(self, job_id: str, name: str) -> int:
        """Waits until the hook `name` of `job_id` has started, and returns its host pid."""
        started = wait_until(
            lambda: [w for w in self._read_hook_events("started") if w[:2] == [job_id, name]], name
        )
        return self.get_host_pid(int(started[0][3]))

    def read_ledger(self, directory: Path | None = None) -> list[dict[str, Any]]:
        files = sorted((directory or self.state_dir / "ledger").glob("*.jsonl"))
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]

    def wait_for_syslog(self, *tokens: str) -> list[str]:
        """Waits for syslog lines that contain all of `tokens`, and returns them."""
        return wait_until(
            lambda: [line for line in self.syslog if all(word in line for word in tokens)],
            f"{tokens} in syslog",
        )

    def list_pids(self, name: str | None = None) -> list[int]:
        """Returns the host pids of the node's processes, or of those whose comm is `name`."""
        pids = []
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError, IndexError):
                # After the main thread exits, only the other threads have a namespace link.
                thread = os.listdir(f"/proc/{pid}/task")[-1]
                if os.readlink(f"/proc/{pid}/task/{thread}/ns/mnt") == self._namespace and (
                    name is None or Path(f"/proc/{pid}/comm").read_text() == name + "\n"
                ):
                    pids.append(int(pid))
        return pids

    def wait_for_process_exit(self, name: str) -> None:
        """Scans /proc ten times per poll: one scan can miss a process that keeps forking."""
        wait_until(lambda: not any(self.list_pids(name) for _ in range(10)), f"{name} to exit", 30)

    def get_host_pid(self, node_pid: int) -> int:
        if self.isolation != "pid":
            return node_pid
        (pid,) = [
            pid
            for pid in self.list_pids()
            if read_process_status(pid)["NSpid"].split()[-1] == str(node_pid)
        ]
        return pid

    def get_sampler_pids(self) -> tuple[int, int]:
        """Returns the pids of the sampler's supervisor and worker."""

        def find_sampler_pids() -> tuple[int, int] | None:
            with contextlib.suppress(OSError, ValueError):
                supervisor = self.get_host_pid(int((self.state_dir / "pid").read_text()))
                for pid in self.list_pids("pbsmem-sampler"):
                    if int(read_process_status(pid)["PPid"]) == supervisor:
                        return supervisor, pid
            return None

        return wait_until(find_sampler_pids, "the sampler")

    def list_workload_pids(self) -> set[int]:
        """Returns the pids of all processes except the node's init processes."""
        return set(self.list_pids()) - self._init_pids

    @staticmethod
    def list_open_files(pid: int) -> list[str]:
        paths = []
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                paths.append(os.readlink(link))
        return paths

    def send_signal(self, signal_number: int, *pids: int) -> None:
        for pid in set(pids) & set(self.list_pids()):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal_number)

    def kill_processes(self, *pids: int) -> None:
        self.send_signal(SIGSTOP, *pids)
        self.send_signal(SIGKILL, *pids)
        wait_until(lambda: not set(pids) & set(self.list_pids()), f"pids {pids} to exit")

    def kill_all_processes(self) -> None:
        while remaining_pids := self.list_workload_pids():
            self.kill_processes(*remaining_pids)

    def close(self) -> None:
        self.kill_all_processes()
        self._init_process.communicate()
        self._syslog_socket.sendto(b"", str(self.directory / "log"))
        self._syslog_thread.join()
        self._syslog_socket.close()


def read_process_status(pid: int) -> dict[str, str]:
    lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
