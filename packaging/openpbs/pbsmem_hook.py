"""OpenPBS hook that runs pbsmem's prologue and epilogue on every node of a job.

    qmgr -c 'create hook pbsmem event="execjob_prologue,execjob_epilogue"'
    qmgr -c 'import hook pbsmem application/x-python default pbsmem_hook.py'

Keep its order below that of pbs_cgroups, whose epilogue deletes the job's cgroup.
Written for Python 3.6, the oldest that OpenPBS embeds.
"""

import os
import subprocess

import pbs  # type: ignore[import]

PREFIXES = ("/usr", "/usr/local", "/opt/pbsmem")
# Above the 15 s that the epilogue allows itself, and below the hook's alarm, which requeues.
TIMEOUT_S = 20


def find_program(name: str, mom_priv: str) -> str:
    """PBSMEM_PREFIX in pbs_environment, or the link that `pbsmem install` makes, comes first."""
    prefixes = (os.environ.get("PBSMEM_PREFIX", ""), *PREFIXES)
    directories = [os.path.join(prefix, "libexec", "pbsmem") for prefix in prefixes]
    link = os.path.join(mom_priv, "pbsmem-sampler")
    if os.path.islink(link):
        directories.insert(1, os.path.dirname(os.path.realpath(link)))
    for directory in directories:
        path = os.path.join(directory, name)
        if os.path.isabs(path) and os.access(path, os.X_OK):
            return path
    raise FileNotFoundError(f"no libexec/pbsmem/{name} under PBSMEM_PREFIX or {PREFIXES}")


def run_pbsmem() -> None:
    event = pbs.event()
    if event.type not in (pbs.EXECJOB_PROLOGUE, pbs.EXECJOB_EPILOGUE):
        return
    job = event.job
    is_prologue = event.type == pbs.EXECJOB_PROLOGUE
    is_first_node = str(job.in_ms_mom()) in ("True", "1")
    pbs_conf = pbs.get_pbs_conf()
    mom_priv = os.path.join(pbs_conf.get("PBS_MOM_HOME") or pbs_conf["PBS_HOME"], "mom_priv")
    fields = {
        "id": job.id,
        "user": job.euser,
        "group": job.egroup,
        "name": job.Job_Name,
        "queue": job.queue,
        "account": job.Account_Name,
        "request": job.Resource_List,
        "role": "first" if is_first_node else "sister",
        "node": pbs.get_local_nodename(),
        "mom_priv": mom_priv,
    }
    # Only the first node's prologue is a child of the job's starter; a sister's parent is the MoM.
    if is_first_node and is_prologue:
        fields["session"] = os.getppid()
    elif is_first_node:
        fields["session"] = job.session_id
        fields["exit_status"] = job.Exit_status
        fields["used"] = job.resources_used
    if is_first_node:
        fields["stdout_file"] = job.stdout_file()
        fields["stderr_file"] = job.stderr_file()
    subprocess.run(
        [find_program("prologue" if is_prologue else "epilogue", mom_priv), "--openpbs-hook"]
        + [f"{name}={value!s}" for name, value in fields.items() if value is not None],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        timeout=TIMEOUT_S,
        check=True,
    )


try:
    run_pbsmem()
except Exception as error:  # An uncaught exception would requeue the job.
    pbs.logmsg(pbs.LOG_ERROR, f"pbsmem: {error!r}")
pbs.event().accept()
