"""`pbsmem run` and `pbsmem show`, with no scheduler and no root."""

import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest
from harness.checks import GIB, MIB, assert_value_within_tolerance, wait_until
from harness.installation import SANITIZED

pytestmark = pytest.mark.asan


def test_run_measures_and_reports_on_stderr(cli):
    result = cli("run -N sizing -- workload hold 100 fork 4 [ sleep 0.5 ] wait")
    assert (result.returncode, result.stdout) == (0, "")
    assert "Memory report" in result.stderr
    assert cli.record["job_name"] == "sizing"
    assert_value_within_tolerance(cli.record["peak_rss_bytes"], 100)


def test_run_forwards_standard_streams_and_exit_status(cli):
    result = cli("run -- sh -c", "cat; echo oops >&2; exit 42", input="data\n")
    assert (result.returncode, result.stdout) == (42, "data\n")
    assert result.stderr.startswith("oops\n")
    assert cli.record["exit_status"] == 42


@pytest.mark.parametrize(
    "signal_number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGALRM]
)
def test_run_forwards_signals_and_reports(cli, signal_number):
    argv = ["sh", "-c", "exec env --default-signal pbsmem run -- workload mark up sleep 60"]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, **cli.options) as process:
        wait_until((cli.directory / "up").exists, "the workload")
        process.send_signal(signal_number)
        assert "Memory report" in process.communicate()[1]
    assert process.returncode in (-signal_number, 128 + signal_number)
    assert cli.record["exit_status"] == 128 + signal_number


def test_sigint_terminates_enclosing_shell_loop(cli):
    loop = "for size in 1 2; do pbsmem run -- workload mark up sleep 5; done"
    argv = ["setsid", "--ctty", "env", "--default-signal", "bash", "-c", loop]
    pty_master, pty_slave = pty.openpty()
    with subprocess.Popen(argv, stdin=pty_slave, stderr=subprocess.PIPE, **cli.options) as shell:
        wait_until((cli.directory / "up").exists, "the workload")
        os.write(pty_master, b"\x03")
        assert shell.communicate()[1].count("Memory report") == 1
    os.close(pty_master)
    os.close(pty_slave)
    assert cli.record["exit_status"] == 130


def test_failed_exec_produces_no_report(cli):
    result = cli("run -- nothing")
    assert result.returncode == 127
    assert result.stderr == "pbsmem: nothing: No such file or directory\n"
    assert not any(cli.directory.iterdir())


def test_record_is_saved_when_working_directory_is_deleted(cli):
    line = "mkdir work; cd work; pbsmem run -- sh -c 'rmdir ../work; exit 3'"
    result = subprocess.run(["sh", "-c", line], capture_output=True, **cli.options)
    fallback_path = Path(result.stderr.split("Details")[1].split()[0])
    assert result.returncode == json.loads(fallback_path.read_text())["exit_status"] == 3
    fallback_path.unlink()


def test_core_count_defaults_to_one(cli):
    cli("run -l pmem=1gb -- true")
    assert json.loads(cli("summary . --jobs --format json").stdout)[0]["requested_bytes"] == GIB


def test_script_is_read_from_pipe_with_arguments(cli):
    line = """pbsmem run <(printf '#PBS -l pvmem=1gb\nulimit -v; echo "$@"') -- -k 5"""
    result = subprocess.run(["bash", "-c", line], capture_output=True, **cli.options)
    assert result.stdout == "1048576\n-k 5\n"


@pytest.mark.parametrize(
    ("script", "warning"),
    [
        ("#!/bin/sh\nset -e\n#PBS -l pvmem=1gb\n", "pbsmem: job.pbs:3: ignored"),
        ("#PBS -t 1-9\necho $PBS_ARRAYID\n", "pbsmem: PBS_ARRAYID is not set"),
        ("#!/bin/sh\n#PBS -N a\n# a remark\n\n#PBS -l pvmem=1gb\ntrue\n", "====="),
    ],
)
def test_ineffective_directive_produces_warning(cli, script, warning):
    (cli.directory / "job.pbs").write_text(script)
    assert cli("run job.pbs").stderr.startswith(warning)


def test_run_applies_pvmem_limit(cli):
    assert cli("run -l pvmem=1gb -- workload limit").stdout == f"limit {GIB} {GIB}\n"


def test_run_diagnoses_allocation_failure(cli):
    result = cli("run -l pvmem=200mb -- workload hold 150 sleep 0.5 hold 100")
    assert (result.returncode, cli.record["verdict"]) == (1, "limit_hit")


def test_output_option_selects_record_directory(cli):
    (output_directory := cli.directory / "out").mkdir()
    output_directory.chmod(0o777)
    cli("run -o out -- true")
    assert cli.record_file.parent == output_directory


@pytest.mark.parametrize(
    "script_header",
    [
        "#!/bin/bash\n#PBS -N fit\n#PBS -l nodes=1:ppn=2,pvmem=1gb\n",
        "\ufeff#!/bin/bash\r\n#PBS -N 'fit' # a name\r\n#PBS -l nodes=1:ppn=2 -l pvmem=1GB\r\n",
        "#PBS -N fit\n#PBS -l select=1:ncpus=2:mem=1gb\n#PBS -l pvmem=1gb\n",
    ],
    ids=["torque", "saved-on-windows", "openpbs"],
)
def test_run_parses_pbs_directives(cli, script_header):
    line_ending = "\r\n" if "\r" in script_header else "\n"
    body = f'cd "$PBS_O_WORKDIR"{line_ending}ulimit -v{line_ending}'
    (cli.directory / "job.pbs").write_bytes((script_header + body).encode())
    result = cli("run job.pbs")
    if "\r" in script_header and result.returncode != 0:
        assert "job.pbs" in result.stderr and "Windows" in result.stderr
        return
    assert result.stdout == "1048576\n"
    assert (cli.record["job_name"], cli.record["cores"]) == ("fit", 2)


@pytest.mark.parametrize(
    ("line", "expected_text"),
    [
        ("run -l pvmem=lots -- touch ran", "lots"),
        ("run --fast -- touch ran", "--fast"),
        ("run python3 -c 1", "put -- before a command"),
        ("run /bin/touch ran", "a program, not a script"),
        ("run -- no-such-program", "no-such-program"),
        ("run -o nowhere -- touch ran", "nowhere"),
        ("run missing.pbs", "missing.pbs"),
        ("show 4711", "4711"),
    ],
)
def test_error_message_names_invalid_argument(cli, line, expected_text):
    result = cli(line)
    assert result.returncode > 0
    assert expected_text in result.stderr
    assert not (cli.directory / "ran").exists()


def test_show_finds_record_by_path_or_job_id(cli):
    cli("run -- workload hold 20 sleep 0.3")
    for name in (cli.record_file.name, cli.record["job_id"]):
        assert "Memory report" in cli(f"show {name}").stdout
        assert json.loads(cli(f"show {name} --format json").stdout) == cli.record
    header = cli(f"show {name} --format csv").stdout.splitlines()[0]
    assert header == "elapsed_s,node,rss_bytes,swap_bytes,largest_vmem_bytes,processes"


@pytest.mark.parametrize("command", ["show", "run"])
@pytest.mark.parametrize(
    "content_prefix", ["[" * 100_000, "#!/bin/sh\n#PBS -N x"], ids=["deep", "script"]
)
def test_oversized_file_is_rejected_in_bounded_memory(cli, command, content_prefix):
    oversized_path = cli.directory / "huge"
    oversized_path.write_text(content_prefix)
    os.truncate(oversized_path, 10 * GIB)
    prlimit_argv = [] if SANITIZED else ["prlimit", f"--as={600 * MIB}"]
    result = subprocess.run(
        [*prlimit_argv, "pbsmem", command, "huge"], capture_output=True, **cli.options
    )
    assert result.returncode > 0
    assert "huge" in result.stderr
    assert "alloc" not in result.stderr
