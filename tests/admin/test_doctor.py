"""pbsmem doctor."""

import json
import os
import re
import shutil
from collections.abc import Callable

import pytest
from scheduler_home import OTHER_UID, MomHome


def find_remediation_text(output: str, level: str, text: str) -> str:
    """Returns the remedy of the single finding that matches `level` and `text`."""
    (remedy,) = re.findall(rf"^{level} .*{re.escape(text)}.*\n +To fix: (.+)", output, re.M)
    return remedy


def test_healthy_node_passes_without_modification(mom_home: MomHome) -> None:
    mom_home.write_script("epilogue")
    mom_home.run_pbsmem("install")
    before = sorted(mom_home.root.rglob("*"))
    output = mom_home.run_pbsmem("doctor")
    subjects = {line.split()[1] for line in output.splitlines() if line.startswith("ok")}
    assert subjects == {
        "hooks",
        "scheduler",
        "config",
        "storage",
        "mail",
        "kernel",
        "accounting",
        "tracing",
        "measuring",
    }
    assert "site/epilogue runs after pbsmem's" in output
    assert "a job holding 64 MiB was measured at" in output
    assert mom_home.run_pbsmem("doctor", "--quiet") == ""
    assert sorted(mom_home.root.rglob("*")) == before


def test_json_format_has_findings_and_status(mom_home: MomHome) -> None:
    mom_home.run_pbsmem("install")
    (node,) = json.loads(mom_home.run_pbsmem("doctor", "--format", "json"))
    assert (node["node"], node["ok"]) == (os.uname().nodename, True)
    assert {"ok"} <= {finding["level"] for finding in node["findings"]} <= {"ok", "warning"}

    hook = mom_home.mom_priv / "prologue"
    hook.unlink()
    (node,) = json.loads(mom_home.run_pbsmem("doctor", "-q", "--format", "json", status=1))
    assert not node["ok"]
    assert node["findings"] == [
        {
            "subject": "hooks",
            "level": "fault",
            "text": f"{hook} is missing",
            "remedy": "run 'pbsmem install'",
        }
    ]


MOCK_SSH = """case $3 in
  healthy) echo "Welcome [to] $3"; exec sh -c "$4" ;;
  faulty) PBS_HOME=$PBS_HOME/../empty exec sh -c "$4" ;;
  bare) echo "sh: pbsmem: not found" >&2; exit 127 ;;
  *) printf 'Banner\\nssh: No route to host\\n' >&2; exit 255 ;;
esac"""


def test_nodes_option_reports_each_node(mom_home: MomHome, monkeypatch: pytest.MonkeyPatch) -> None:
    mom_home.run_pbsmem("install")
    (mom_home.root / "empty/mom_priv").mkdir(parents=True)
    mock_directory = mom_home.write_script("../bin/ssh", MOCK_SSH).parent
    mom_home.write_script("../bin/pbsnodes", r"printf 'down\n  state = down\n\nbare[0]\nbare[1]\n'")
    monkeypatch.setenv("PATH", str(mock_directory), prepend=":")

    output = mom_home.run_pbsmem("doctor", "--nodes", "healthy,faulty down", status=1)
    assert re.search(r"^healthy: ok +hooks +installed for Torque", output, re.M)
    assert re.search(r"^faulty: FAULT +hooks .*prologue is missing", output, re.M)
    assert re.search(r"^down: FAULT +connection ssh: No route to host$", output, re.M)
    assert output.endswith("Nodes with a fault: 2 of 3\n")

    nodes = json.loads(mom_home.run_pbsmem("doctor", "--nodes", "--format", "json", status=1))
    assert [(node["node"], node["ok"]) for node in nodes] == [("down", False), ("bare", False)]
    assert "pbsmem: not found" in nodes[1]["findings"][0]["text"]
    assert "not a host name" in mom_home.run_pbsmem("doctor", "--nodes=-oProxyCommand=x", status=2)


def swap_hooks(mom_home: MomHome) -> None:
    shutil.copy(mom_home.mom_priv / "prologue", mom_home.mom_priv / "epilogue")


FAULTS_FIXED_BY_INSTALL: dict[str, Callable[[MomHome], object]] = {
    "prologue is missing": lambda mom_home: (mom_home.mom_priv / "prologue").unlink(),
    "prologue is writable by group": lambda mom_home: (mom_home.mom_priv / "prologue").chmod(0o775),
    "epilogue is not owned": lambda mom_home: os.chown(
        mom_home.mom_priv / "epilogue", OTHER_UID, 0
    ),
    "epilogue is not pbsmem's": lambda mom_home: mom_home.write_script("epilogue"),
    "epilogue is the wrong one": swap_hooks,
}


@pytest.mark.parametrize("fault", FAULTS_FIXED_BY_INSTALL)
def test_install_fixes_reported_hook_fault(mom_home: MomHome, fault: str) -> None:
    mom_home.run_pbsmem("install")
    FAULTS_FIXED_BY_INSTALL[fault](mom_home)
    assert "pbsmem install" in find_remediation_text(
        mom_home.run_pbsmem("doctor", "-q", status=1), "FAULT", fault
    )
    mom_home.run_pbsmem("install")
    mom_home.run_pbsmem("doctor")


def make_mom_config_writer(text: str) -> Callable[[MomHome], object]:
    return lambda mom_home: (mom_home.mom_priv / "config").write_text(text)


def corrupt_sampler_binary(mom_home: MomHome) -> None:
    sampler = mom_home.copy_prefix() / "libexec/pbsmem/sampler"
    mom_home.run_pbsmem("install")
    sampler.write_text("#!/bin/sh\necho cannot load a library >&2; exit 127\n")


def make_permission_fault(name: str, mode: int) -> Callable[[MomHome], object]:
    def inject_fault(mom_home: MomHome) -> None:
        (mom_home.root / name).mkdir(parents=True)
        (mom_home.root / name).chmod(mode)

    return inject_fault


FAULTS: dict[str, tuple[Callable[[MomHome], object], str]] = {
    "so it is skipped": (
        lambda mom_home: mom_home.write_script("site/prologue", mode=0o777),
        "chmod",
    ),
    "does not start: cannot load a library": (
        corrupt_sampler_binary,
        "install pbsmem's files again",
    ),
    "pbsmem.conf:2: ": (lambda mom_home: mom_home.write_config("polcy = kill"), "correct it"),
    "pbsmem.conf is not a directory": (
        lambda mom_home: mom_home.write_config(f"ledger_dir = {mom_home.config}/ledger"),
        "set ledger_dir",
    ),
    "ledger is writable by others": (
        make_permission_fault("state/ledger", 0o1777),
        "set ledger_dir",
    ),
    "jobs is writable by others": (make_permission_fault("state/jobs", 0o777), "set state_dir"),
    "is not a group on this node": (
        lambda mom_home: mom_home.write_config("ledger_group = no-such-group"),
        "create the group",
    ),
    "is not in a writable directory": (
        lambda mom_home: mom_home.write_config(f"metrics_file = {mom_home.root}/none/a.prom"),
        "set metrics_file",
    ),
    "none is not a program": (
        lambda mom_home: mom_home.write_config(f"alert = log\nmail_command = {mom_home.root}/none"),
        "set mail_command",
    ),
    "lost at reboot": (
        lambda mom_home: mom_home.write_config("ledger_dir = /dev/shm/x"),
        "set ledger_dir",
    ),
    "cannot mail users": (
        lambda mom_home: mom_home.write_config(
            f"[queue.a]\npolicy = warn\nmail_command = {mom_home.root}/none"
        ),
        "set mail_command",
    ),
    "$prologalarm 15 can kill a hook": (make_mom_config_writer("$prologalarm 15\n"), "30 or more"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_exits_1_and_prints_remediation(mom_home: MomHome, fault: str) -> None:
    mom_home.run_pbsmem("install")
    inject_fault, remedy = FAULTS[fault]
    inject_fault(mom_home)
    assert remedy in find_remediation_text(mom_home.run_pbsmem("doctor", status=1), "FAULT", fault)


def test_warnings_exit_0(mom_home: MomHome) -> None:
    mom_home.run_pbsmem("install")
    mom_home.write_config(
        "policy = kill\napply_pvmem = no\nmail_command = true\n"
        f"metrics_file = {mom_home.root}/a.txt"
    )
    make_mom_config_writer("$ignvmem true\n")(mom_home)
    with open(mom_home.mom_priv / "prologue", "ab") as hook:
        hook.write(b"another version")
    output = mom_home.run_pbsmem("doctor")
    assert "pbsmem install" in find_remediation_text(output, "warning", "prologue is stale")
    assert "ram_per_core" in find_remediation_text(output, "warning", "policy = kill only warns")
    assert ".prom" in find_remediation_text(output, "warning", "is ignored by node_exporter")
    assert "apply_pvmem = yes" in find_remediation_text(
        output, "warning", "nothing holds a job to its pvmem"
    )


def test_python_hook_that_suppresses_epilogue_is_detected(mom_home: MomHome) -> None:
    def write_python_hook(name: str, events: str, enabled: str = "true") -> None:
        mom_home.write_script(f"hooks/{name}.PY")
        (mom_home.mom_priv / f"hooks/{name}.HK").write_text(f"enabled={enabled}\nevent={events}\n")

    write_python_hook("pbs_cgroups", "execjob_begin,execjob_epilogue", enabled="false")
    mom_home.run_pbsmem("install")
    assert "Python hook" in find_remediation_text(
        mom_home.run_pbsmem("doctor"), "warning", "only a job's first node"
    )
    write_python_hook("pbs_cgroups", "execjob_begin,execjob_epilogue")
    output = mom_home.run_pbsmem("doctor", status=1)
    assert "Python hook" in find_remediation_text(
        output, "FAULT", "stops OpenPBS from running mom_priv/epilogue"
    )
    write_python_hook("pbsmem", "execjob_prologue,execjob_epilogue")
    assert "with the Python hook" in mom_home.run_pbsmem("doctor")

    mom_home.write_script("site/epilogue")
    assert find_remediation_text(
        mom_home.run_pbsmem("doctor"), "warning", "site/epilogue does not run"
    )
    mom_home.write_script("site/prologue")
    assert find_remediation_text(
        mom_home.run_pbsmem("doctor", status=1), "FAULT", "site/prologue does not run"
    )
    assert "delete hook pbsmem" in mom_home.run_pbsmem("uninstall")


def test_shipped_config_is_valid_when_uncommented(mom_home: MomHome) -> None:
    mom_home.run_pbsmem("install")
    shipped = (mom_home.prefix / "share/pbsmem/pbsmem.conf").read_text()
    text, count = re.subn(r"^# ?(?=\w+ =|\[)", "", shipped, flags=re.M)
    assert count >= 13
    text = text.replace("/var/spool/pbsmem", f"{mom_home.root}/state")
    mom_home.config.write_text(text.replace("/usr/sbin/sendmail", "/bin/true"))
    assert f"{mom_home.config} is valid" in mom_home.run_pbsmem("doctor")
