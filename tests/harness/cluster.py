"""A stand-in cluster. This module simulates qsub and the server; each node runs a stand-in MOM."""

import email
import email.policy
import itertools
import os
import re
import shutil
import tempfile
import time
from email.message import Message
from pathlib import Path
from types import TracebackType
from typing import Any, TextIO

from .checks import wait_until
from .installation import BUILD_DIRECTORY, SCRATCH_DIRECTORY, SOURCE_DIRECTORY
from .job import Job, Submission
from .node import HOOK_NAMES, USER_IDS, Node

# Samplers attribute processes by uid and PBS_JOBID, so job ids must be unique across tests.
_job_numbers = itertools.count(os.getpid() * 100_000)
MAILER_PROCESS_NAMES = ("epilogue", "pbsmem-helper", "sendmail")


def read_exit_status(replies: TextIO) -> int | None:
    """Returns the status in the MOM's last reply, or None if the MOM exited before sending it."""
    with replies:
        tokens = replies.read().split()
    return int(tokens[-1]) if "exit" in tokens else None


class MockJob(Job):
    def __init__(self, cluster: "Cluster", job_id: str, keys: dict[str, str]) -> None:
        super().__init__(job_id, Path(keys["workdir"]))
        self.cluster, self.keys = cluster, keys
        names = dict.fromkeys(keys["hosts"].split("+"))
        self.first_node, *self.sisters = (cluster.nodes[name] for name in names)

    def _format_assignments(self, **overrides: str) -> list[str]:
        return [f"{key}={value}" for key, value in (self.keys | overrides).items()]

    def run_sister_prologues(self) -> None:
        for index, node in enumerate(self.sisters, 1):
            read_exit_status(
                node.send_request("join", self.id, *self._format_assignments(node_index=str(index)))
            )

    def send_start_request(self, **keys: str) -> None:
        self._replies = self.first_node.send_request(
            "start", self.id, *self._format_assignments(**keys)
        )

    def start_job(self) -> "MockJob":
        """Returns once the prologues have run."""
        self.run_sister_prologues()
        self.send_start_request(early_job_file="1" if self.sisters else "0")
        self.session = int(self._replies.readline().split()[1])
        return self

    def wait_for_script(self) -> None:
        if not self._replies.closed:
            self.status = read_exit_status(self._replies)

    def run_sister_epilogues(self) -> None:
        for node in self.sisters:
            read_exit_status(node.send_request("leave", self.id))

    def run_epilogue(self, **keys: str) -> "MockJob":
        """Runs the first node's epilogue. `keys` override the MOM's, as in status="-3"."""
        read_exit_status(
            self.first_node.send_request("finish", self.id, *self._format_assignments(**keys))
        )
        self.read_logs()
        return self

    def read_logs(self) -> None:
        self.stdout = self._read_log("o", "Output_Path", "OU")
        self.stderr = self._read_log("e", "Error_Path", "ER")

    def _read_log(self, stream_letter: str, attribute: str, suffix: str) -> str:
        path = self.first_node.pbs_home / f"spool/{self.id}.{suffix}"
        if stream_letter in self.keys["Keep_Files"]:
            path = Path(self.keys[attribute].partition(":")[2])
        if not path.exists():
            return ""
        with path.open("rb") as log:
            log.seek(max(0, path.stat().st_size - (1 << 20)))
            return log.read().decode(errors="replace")

    def wait_for_completion(self) -> "MockJob":
        self.wait_for_script()
        self.run_sister_epilogues()
        return self.run_epilogue()

    def delete_job(self) -> None:
        read_exit_status(self.first_node.send_request("delete", self.id))

    def start_rerun(self) -> "MockJob":
        incremented_keys = {
            key: str(int(self.keys[key]) + 1) for key in ("start_time", "run_count")
        }
        return MockJob(self.cluster, self.id, self.keys | incremented_keys).start_job()

    def read_ledger_line(self, node: Node | None = None) -> dict[str, Any]:
        (line,) = [
            line for line in (node or self.first_node).read_ledger() if line["job_id"] == self.id
        ]
        return line


class Cluster:
    """Nodes node1, node2... with pbsmem's hooks installed and no configuration.

    One node has process events unless `events` is false. Several nodes never have them: each
    needs a PID namespace, or its sampler would treat other nodes' tasks as ranks started by ssh.
    `scheduler` is torque, openpbs (classic hooks) or openpbs-python.
    `time_scale` installs a sampler whose timeouts are multiplied by it.
    """

    def __init__(
        self,
        staging_directory: Path,
        nodes: int = 1,
        events: bool = True,
        scheduler: str = "torque",
        shared_home: bool = True,
        hooks: bool = True,
        environment: dict[str, str] | None = None,
        time_scale: float | None = None,
    ) -> None:
        self.root = Path(tempfile.mkdtemp(prefix="pbsmem-", dir=SCRATCH_DIRECTORY))
        shutil.copytree(staging_directory, self.root, copy_function=os.link, dirs_exist_ok=True)
        self.prefix = self.root / "pbsmem"
        if time_scale:
            environment = {"PBSMEM_TEST_TIME_SCALE": str(time_scale), **(environment or {})}
            (sampler_path := self.prefix / "libexec/pbsmem/sampler").unlink()
            shutil.copy(BUILD_DIRECTORY / "tests/harness/fast_sampler", sampler_path)
            sampler_path.chmod(0o755)
        self.workload = self.root / "bin/workload"
        self.openpbs = scheduler != "torque"
        self.home = self.root / "home/alice"
        self.workdir = self.home / "work"
        # Jobs whose hooks a test kills or makes fail. Teardown does not check their hooks.
        self.killed_hook_job_ids: set[str] = set()
        self._create_directory_tree()
        self.nodes: dict[str, Node] = {}
        isolation = "pid" if nodes > 1 else "" if events else "net"
        for name in (f"node{number + 1}" for number in range(nodes)):
            if not shared_home:
                self._make_home_directories(self.root / name / "home", "")
            node = self.nodes[name] = Node(self.root, name, isolation, shared_home)
            node.environment |= {"PBSMEM_CONFIG": str(self.config), **(environment or {})}
            usecp_line = f"$usecp *:{self.root} {self.root}\n" if shared_home else ""
            (node.mom_priv / "config").write_text(f"{usecp_line}$rcpcmd {self.root}/bin/rcp -rpB\n")
            if scheduler == "openpbs-python":
                self._install_python_hook(node)
            elif hooks:
                # OpenPBS runs its classic hooks on the first node alone.
                node.install_hooks(HOOK_NAMES[::2] if self.openpbs else HOOK_NAMES)
            node.start_mom()
        self.node = self.nodes["node1"]

    def _create_directory_tree(self) -> None:
        for name in ("etc", "head", "server", "mail", "calls"):
            (self.root / name).mkdir()
        for name in ("mail", "calls"):
            (self.root / name).chmod(0o1777)
        self.config = self.root / "pbsmem.conf"
        users = {"root": 0, **USER_IDS}.items()
        (self.root / "etc/passwd").write_text(
            "".join(f"{u}:x:{n}:{n}::{self.root}/home/{u}:/bin/bash\n" for u, n in users)
        )
        (self.root / "etc/group").write_text("".join(f"{u}:x:{n}:\n" for u, n in users))
        (self.root / "etc/nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        (self.root / "etc/pbs.conf").write_text(f"PBS_EXEC={self.root}\n")
        self._make_home_directories(self.root / "home", "work")

    @staticmethod
    def _make_home_directories(home_root: Path, subdirectory: str) -> None:
        for user, uid in USER_IDS.items():
            (home_root / user / subdirectory).mkdir(parents=True)
            for directory in (home_root / user, home_root / user / subdirectory):
                os.chown(directory, uid, uid)

    def _install_python_hook(self, node: Node) -> None:
        shutil.copy(SOURCE_DIRECTORY / "packaging/openpbs/pbsmem_hook.py", node.mom_priv)
        node.environment["PBSMEM_PREFIX"] = str(self.prefix)
        for name in HOOK_NAMES:
            (node.mom_priv / name).symlink_to(self.root / "bin/pbs_python")

    def make_directory(self, name: str) -> Path:
        """Creates the directory `name`, owned by alice, in her working directory."""
        (self.workdir / name).mkdir()
        os.chown(self.workdir / name, USER_IDS["alice"], USER_IDS["alice"])
        return self.workdir / name

    def write_config(self, text: str = "", **settings: str) -> None:
        """Writes `settings` and then `text` to pbsmem.conf. Mail goes to `read_mails()`."""
        settings = {"mail_command": f"{self.root}/bin/sendmail"} | settings
        temporary_path = self.config.with_suffix(".new")
        temporary_path.write_text(
            "".join(f"{key} = {value}\n" for key, value in settings.items()) + text
        )
        temporary_path.rename(self.config)

    def append_mom_config(self, line: str) -> None:
        for node in self.nodes.values():
            with (node.mom_priv / "config").open("a") as config:
                config.write(line + "\n")

    def read_mails(self) -> list[Message]:
        files = (self.root / "mail").glob("[!.]*")
        return [
            email.message_from_bytes(f.read_bytes(), policy=email.policy.default) for f in files
        ]

    def wait_for_all_mails(self) -> list[Message]:
        """Waits for the first mail, then until every process that can send one has exited."""
        wait_until(self.read_mails, "a mail")
        for node in self.nodes.values():
            wait_until(
                lambda n=node: not [p for name in MAILER_PROCESS_NAMES for p in n.list_pids(name)],
                "mailers",
            )
        return self.read_mails()

    def read_calls(self, program: str) -> list[str]:
        """Returns the logged calls of the stand-in `program`, each prefixed with the user name."""
        log = self.root / "calls" / program
        return log.read_text().splitlines() if log.exists() else []

    def _parse_placement(self, resources: str) -> list[tuple[str, int]]:
        """Returns (host, core count) pairs for nodes=, select= or procs= in `resources`."""
        match = re.search(r"(?:^|,)(nodes|select|procs)=([^,]*)", resources)
        if not match or match[1] == "procs":
            return [("node1", int(match[2]) if match else 1)]
        hosts: list[tuple[str, int]] = []
        for chunk in match[2].split("+"):
            count = chunk.split(":")[0]
            cores = re.search(r"(?:ppn|ncpus)=(\d+)", chunk)
            for _ in range(int(count) if count.isdigit() else 1):
                hosts.append((f"node{len(hosts) + 1}", int(cores[1]) if cores else 1))
        return hosts

    def _build_scheduler_keys(self, job: Submission) -> dict[str, str]:
        hosts = self._parse_placement(job.resources)
        keys = {"hosts": "+".join(name for name, cores in hosts for _ in range(cores))}
        if not self.openpbs:
            return keys | {
                "request": job.resources or "nodes=1",
                "exec_host": "+".join(f"{name}/0-{cores - 1}" for name, cores in hosts),
                "umask": job.umask and str(int(job.umask, 8)),
            }
        entries = job.resources.split(",")
        select = next((e[7:] for e in entries if e.startswith("select=")), "1:ncpus=1")
        chunks = [c.partition(":") for c in select.split("+")]
        chunk_specs = [chunk_spec for count, _, chunk_spec in chunks for _ in range(int(count))]
        job_resources = [entry for entry in entries if entry and not entry.startswith("select=")]
        if megabytes := sum(map(int, re.findall(r"\bmem=(\d+)mb", "+".join(chunk_specs)))):
            job_resources.append(f"mem={megabytes}mb")
        return keys | {
            "scheduler": "openpbs",
            "request": ",".join([*job_resources, f"ncpus={sum(cores for _, cores in hosts)}"]),
            "schedselect": select,
            "exec_host2": "+".join(f"{name}:15002/0*{cores}" for name, cores in hosts),
            "exec_vnode": "+".join(
                f"({h[0]}:{s})" for h, s in zip(hosts, chunk_specs, strict=True)
            ),
            "umask": job.umask,
        }

    def prepare_job(self, script: str, keys: dict[str, str] | None = None, **qsub: Any) -> MockJob:
        """Returns an unstarted job. `qsub` holds Submission fields; `keys` overrides MOM keys."""
        job = Submission(script, **qsub)
        number = next(_job_numbers)
        job_id = f"{number}.head" if job.index is None else f"{number}[{job.index}].head"
        home = self.root / "home" / job.user
        workdir = home / "work"

        def resolve_log_path(stream_letter: str, requested_path: str) -> str:
            name = f"{job.name}.{stream_letter}{number}"
            if job.interactive:
                return "/dev/pts/0"
            if stream_letter in job.keep:
                return f"node1:{home}/{name}"
            if ":" in requested_path:
                return requested_path
            path = workdir / requested_path
            return f"head:{path / name if path.is_dir() else path}"

        variables = {"PBS_O_HOME": home, "PBS_O_WORKDIR": workdir, "PBS_O_HOST": "head"}
        if job.mail:
            (self.root / "server" / job_id).write_text(
                f"Job Id: {job_id}\n    Mail_Users = {job.mail}\n    Variable_List = A=1\n"
                if self.openpbs
                else f"<Data><Job><Mail_Users>{job.mail}</Mail_Users></Job></Data>"
            )
        mom_keys = {
            "script": f'cd "$PBS_O_WORKDIR" 2>/dev/null\n{script}\n',
            "shell": "/bin/bash",
            "path": f"{self.root}/bin:{self.prefix}/bin:/bin:/usr/bin",
            "euser": job.user,
            "egroup": job.user,
            "uid": str(USER_IDS[job.user]),
            "home": str(home),
            "workdir": str(workdir),
            "Job_Name": job.name,
            "Job_Owner": f"{job.user}@head",
            "queue": job.queue,
            "Account_Name": job.account,
            "Output_Path": resolve_log_path("o", job.output),
            "Error_Path": resolve_log_path("e", ""),
            "Join_Path": job.join,
            "Keep_Files": job.keep,
            "Variable_List": ",".join(f"{k}={v}" for k, v in (variables | job.variables).items()),
            "interactive": "60005" if job.interactive else "",
            "start_time": str(int(time.time())),
            "run_count": "1",
        }
        return MockJob(self, job_id, mom_keys | self._build_scheduler_keys(job) | (keys or {}))

    def submit_job(self, script: str, **options: Any) -> MockJob:
        return self.prepare_job(script, **options).start_job()

    def run_job(self, script: str, **options: Any) -> MockJob:
        return self.submit_job(script, **options).wait_for_completion()

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        for node in self.nodes.values():
            node.close()
        shutil.rmtree(self.root)
