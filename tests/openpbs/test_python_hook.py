"""The OpenPBS hook, with a mock pbs module and stand-ins for pbsmem's two programs."""

import ast
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

SOURCE_DIRECTORY = Path(__file__).resolve().parents[2]
HOOK_PATH = SOURCE_DIRECTORY / "packaging/openpbs/pbsmem_hook.py"
CALLS = (SOURCE_DIRECTORY / "tests/data/openpbs/hook-calls.jsonl").read_text().splitlines()
EVENTS = [call for call in map(json.loads, CALLS) if call["hook"].startswith("execjob_")]


def find_captured_event(hook, host):
    return next(event for event in EVENTS if (event["hook"], event["host"]) == (hook, host))


class MockMom:
    def __init__(self, prefix, monkeypatch):
        self.prefix = prefix
        self.monkeypatch = monkeypatch
        self.conf = {"PBS_HOME": "/var/spool/pbs"}
        self.log = []
        monkeypatch.setenv("PBSMEM_PREFIX", str(prefix))
        (prefix / "libexec/pbsmem").mkdir(parents=True)
        self.install_programs(f'printf "%s\\0" "${{0##*/}}" "$@" > "{prefix}/called"')

    def install_programs(self, script):
        for name in ("prologue", "epilogue"):
            program = self.prefix / "libexec/pbsmem" / name
            program.write_text(f"#!/bin/sh\n{script}\n")
            program.chmod(0o755)

    def run_hook(self, call, **changes):
        """Asserts that the hook accepts. Returns the program that it ran, and its fields."""
        job = SimpleNamespace(
            **{**call.get("job", {}), **changes},
            # The real one returns text, not a bool.
            in_ms_mom=lambda: str(call["host"] == "n1"),
            stdout_file=lambda: call["stdout_file"],
            stderr_file=lambda: call["stderr_file"],
        )
        event = SimpleNamespace(type=call["hook"], job=job, accept=lambda: sys.exit("accepted"))
        pbs = SimpleNamespace(
            EXECJOB_PROLOGUE="execjob_prologue",
            EXECJOB_EPILOGUE="execjob_epilogue",
            LOG_ERROR=1,
            event=lambda: event,
            get_pbs_conf=lambda: self.conf,
            get_local_nodename=lambda: call["host"],
            logmsg=lambda _, text: self.log.append(text),
        )
        self.monkeypatch.setitem(sys.modules, "pbs", pbs)
        call_log = self.prefix / "called"
        call_log.unlink(missing_ok=True)
        with pytest.raises(SystemExit, match="accepted"):
            runpy.run_path(str(HOOK_PATH))
        if not call_log.exists():
            return None, {}
        program, flag, *fields = call_log.read_text().split("\0")[:-1]
        assert flag == "--openpbs-hook"
        return program, dict(field.split("=", 1) for field in fields)


@pytest.fixture(name="mock_mom")
def create_mock_mom(tmp_path, monkeypatch):
    return MockMom(tmp_path, monkeypatch)


def test_each_captured_event_runs_expected_program(mock_mom):
    assert len(EVENTS) == 75
    programs = {"execjob_prologue": "prologue", "execjob_epilogue": "epilogue"}
    for event in EVENTS:
        program, fields = mock_mom.run_hook(event)
        assert program == programs.get(event["hook"])
        if program:
            assert fields["id"] == event["job"]["id"]
            assert fields["request"] == event["job"]["Resource_List"]
            assert fields["role"] == ("first" if event["host"] == "n1" else "sister")
            assert "None" not in fields.values()
    assert mock_mom.log == []


def test_first_node_epilogue_receives_exit_status_and_log_paths(mock_mom):
    assert mock_mom.run_hook(find_captured_event("execjob_epilogue", "n1"))[1] == {
        "id": "51.pbssrv",
        "user": "bob",
        "group": "bob",
        "name": "py-multi",
        "queue": "workq",
        "account": "proj1",
        "request": "mem=1524mb,ncpus=3,place=free,pvmem=1gb",
        "role": "first",
        "node": "n1",
        "mom_priv": "/var/spool/pbs/mom_priv",
        "session": "3529",
        "exit_status": "5",
        "used": "cput=00:00:00,mem=6304kb,walltime=00:00:03,ncpus=3,cpupercent=0,vmem=10900kb",
        "stdout_file": "/var/spool/pbs/spool/51.pbssrv.OU",
        "stderr_file": "/var/spool/pbs/spool/51.pbssrv.ER",
    }


def test_starter_session_is_passed_only_on_first_node(mock_mom):
    assert mock_mom.run_hook(find_captured_event("execjob_prologue", "n1"))[1]["session"] == str(
        os.getppid()
    )
    for hook in ("execjob_prologue", "execjob_epilogue"):
        assert (
            not {"session", "exit_status"}
            & mock_mom.run_hook(find_captured_event(hook, "n2"))[1].keys()
        )


def test_pbs_mom_home_overrides_pbs_home(mock_mom):
    mock_mom.conf["PBS_MOM_HOME"] = "/local/pbs"
    assert (
        mock_mom.run_hook(find_captured_event("execjob_prologue", "n2"))[1]["mom_priv"]
        == "/local/pbs/mom_priv"
    )


def test_prefix_is_resolved_through_sampler_symlink(mock_mom, monkeypatch):
    monkeypatch.delenv("PBSMEM_PREFIX")
    mock_mom.conf["PBS_HOME"] = str(mock_mom.prefix)
    (mock_mom.prefix / "mom_priv").mkdir()
    (mock_mom.prefix / "mom_priv/pbsmem-sampler").symlink_to(
        mock_mom.prefix / "libexec/pbsmem/sampler"
    )
    assert mock_mom.run_hook(find_captured_event("execjob_prologue", "n1"))[0] == "prologue"


def test_job_name_is_not_interpreted(mock_mom):
    name = "a b;$(exit)\nrole=first"
    fields = mock_mom.run_hook(find_captured_event("execjob_prologue", "n2"), Job_Name=name)[1]
    assert (fields["name"], fields["role"]) == (name, "sister")


@pytest.mark.parametrize(
    ("fault", "expected_message"),
    [
        ("missing", "no libexec/pbsmem/prologue"),
        ("crash", "CalledProcessError"),
        ("hang", "TimeoutExpired"),
        ("no home", "PBS_HOME"),
    ],
)
def test_hook_failure_is_logged_and_job_is_accepted(mock_mom, monkeypatch, fault, expected_message):
    run = subprocess.run
    if fault == "missing":
        monkeypatch.setattr(os, "access", lambda *_: False)
    elif fault == "crash":
        mock_mom.install_programs("kill -KILL $$")
    elif fault == "hang":
        mock_mom.install_programs("exec sleep 60")
        monkeypatch.setattr(
            subprocess,
            "run",
            lambda argv, timeout, **options: run(argv, timeout=timeout / 400, **options),
        )
    else:
        mock_mom.conf.clear()
    mock_mom.run_hook(find_captured_event("execjob_prologue", "n1"))
    assert len(mock_mom.log) == 1
    assert expected_message in mock_mom.log[0]


def test_hook_parses_as_python_3_6():
    assert ast.parse(HOOK_PATH.read_text(), feature_version=(3, 6)).body
