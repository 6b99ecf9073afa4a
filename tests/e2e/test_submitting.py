"""The user's history, and the commands that read it: check, show and resubmit."""

import contextlib
import fcntl
import json
import os
import subprocess
import time

import pytest
from harness.checks import GIB, MIB, wait_until
from harness.installation import SANITIZED

pytestmark = pytest.mark.asan

HISTORY_DIRECTORY = ".local/state/pbsmem/ledger"
DYING_SCRIPT = "workload hold 150 sleep 0.5 hold 100 sleep 0.5"


def run_check(cli, line):
    result = cli(f"check --format json {line}")
    return result.returncode, json.loads(result.stdout)


def run_job_until_complete(cli, line):
    """On a busy machine a sampling gap makes a peak a lower bound, which predicts nothing."""

    def run_job_and_count_history():
        assert cli(f"run {line}").returncode == 0
        return run_check(cli, line)[1]["run_count"]

    wait_until(run_job_and_count_history, "a complete run in the history")


def read_history(home):
    files = (home / HISTORY_DIRECTORY).glob("*.jsonl")
    # A detached process may be writing the last line.
    return [json.loads(line) for file in files for line in file.read_text().split("\n")[:-1]]


def test_check_runs_nothing_and_exits_1_on_error(cli):
    (cli.directory / "job.pbs").write_text("#PBS -l pvem=2gb\ntouch ran\n")
    status, report = run_check(cli, "job.pbs")
    assert (status, report["predicted_request"]) == (1, None)
    assert [finding["code"] for finding in report["findings"]] == ["misspelt_resource"]
    assert not (cli.directory / "ran").exists()
    assert cli("run job.pbs").stderr.startswith("pbsmem: job.pbs:1: pvem is not a resource")


def test_check_warns_of_memory_failure_until_predicted_request_succeeds(cli):
    (cli.directory / "job.pbs").write_text(f"#PBS -l pvmem=200mb\n{DYING_SCRIPT}\n")
    cli("run job.pbs")
    wait_until(lambda: run_check(cli, "job.pbs")[0] == 1, "the history")
    request = run_check(cli, "job.pbs")[1]["predicted_request"]
    run_job_until_complete(cli, f"job.pbs -l {request}")
    assert run_check(cli, f"job.pbs -l {request}")[1]["findings"] == []


def test_check_tracks_array_task_and_script_version_of_local_runs(cli, home_directory):
    script = cli.directory / "job.pbs"
    script.write_text(f'#PBS -l pvmem=200mb\n[ "$PBS_ARRAYID" != 7 ] || {DYING_SCRIPT}\n')
    for run_count, index in enumerate((7, 1), start=1):
        cli(f"run -v PBS_ARRAYID={index} job.pbs")
        wait_until(
            lambda count=run_count: len(read_history(home_directory)) == count, "the history"
        )
    assert [line["local_array_index"] for line in read_history(home_directory)] == ["7", "1"]
    assert run_check(cli, "job.pbs")[0] == 1
    script.write_text("#PBS -l pvmem=200mb\nworkload hold 20\n")
    status, report = run_check(cli, "job.pbs")
    codes = [finding["code"] for finding in report["findings"]]
    assert (status, codes) == (0, ["script_changed", "last_run_died"])


def test_check_extrapolates_r_matrices(cli, rscript_path):
    program = "n <- as.integer(Sys.getenv('PBSMEM_SIZE')); m <- matrix(1L, n, n); Sys.sleep(0.3)"
    (cli.directory / "job.pbs").write_text(f'#PBS -l mem=1gb\n{rscript_path} -e "{program}"\n')
    for size in (2000, 4000, 6000):
        run_job_until_complete(cli, f"--size {size} job.pbs")
    report = run_check(cli, "job.pbs --size 20000")[1]
    assert report["scaling"]["exponent"] == 2
    assert report["predicted_peak_bytes"] == pytest.approx(1.6e9 + 50 * MIB, rel=0.1)
    assert "request_too_small" in [finding["code"] for finding in report["findings"]]


def test_run_options_set_limits_and_environment(cli):
    (cli.directory / "job.pbs").write_text(
        "#PBS -l select=2:ncpus=24:mpiprocs=1:ompthreads=24\n#PBS -v A=1,B=2\n"
        'echo $(wc -l <"$PBS_NODEFILE") $NCPUS $OMP_NUM_THREADS "$A" $B\n'
    )
    assert cli("run job.pbs -v", "A=x y").stdout == "2 24 24 x y 2\n"
    line = "-l mem=1gb -- sh -c"
    assert cli(f"run --scheduler torque {line}", "ulimit -d").stdout == f"{GIB >> 10}\n"
    assert cli(f"run --scheduler openpbs {line}", "ulimit -d").stdout == "unlimited\n"


def test_run_without_limit_measures_total_memory_requirement(cli):
    result = cli(f"run --no-limit -l pvmem=200mb -- {DYING_SCRIPT}")
    assert (result.returncode, cli.record["limits"]["address_space_bytes"]) == (0, None)
    assert cli.record["suggested_request"].startswith("pvmem=")


@pytest.mark.skipif(SANITIZED, reason="a sanitizer does not start under an address space limit")
def test_run_reports_enclosing_job_id(cli):
    line = "ulimit -v 500000; PBS_JOBID=77.head pbsmem run -- workload hold 300 sleep 0.5 hold 600"
    subprocess.run(["bash", "-c", line], capture_output=True, **cli.options)
    assert (cli.record["verdict"], cli.record["enclosing_job_id"]) == ("limit_hit", "77.head")


def test_show_finds_job_from_any_directory(cli):
    cli("run -- workload hold 20 sleep 0.3")
    record = cli.record
    line = f"cd /; pbsmem show --format json {record['job_id']}"

    def run_show_from_root_directory():
        return subprocess.run(["sh", "-c", line], capture_output=True, **cli.options).stdout

    assert json.loads(wait_until(run_show_from_root_directory, "the history")) == record
    hidden_path = cli.record_file.rename(cli.directory / f".{cli.record_file.name}")
    assert json.loads(cli(f"show --format json {record['job_id']}").stdout) == record
    hidden_path.unlink()
    assert json.loads(run_show_from_root_directory())["explanation"] == record["explanation"]


def test_epilogue_writes_history_and_resubmit_repeats_job(cluster):
    inputs = {"INPUT": "a b", "PASSES": "3", "TOKENIZER": "bert"}
    secrets = dict.fromkeys(["API_TOKEN", "MYSQL_PWD", "AWS_ACCESS_KEY_ID", "TOKEN2"], "secret")
    (cluster.workdir / "my job.pbs").write_text(f"echo ${' $'.join(inputs | secrets)}\n")
    variables = inputs | secrets | {"UNUSED": "1"}
    job = cluster.prepare_job(DYING_SCRIPT, resources="pvmem=200mb", variables=variables)
    (cluster.root / "server" / job.id).write_text(
        "<Data><Job><submit_args>-V -l pvmem=200mb my job.pbs</submit_args></Job></Data>"
    )
    job.start_job().wait_for_completion()
    (line,) = wait_until(lambda: read_history(cluster.home), "the history")
    assert job.read_ledger_line().items() <= line.items()
    assert line["record_path"] == str(cluster.workdir / f"{job.file_stem}.json")
    assert line["submit_variables"] == inputs
    assert len(line["script_checksum"]) == 8
    (file,) = (cluster.home / HISTORY_DIRECTORY).iterdir()
    assert (file.stat().st_uid, file.stat().st_mode & 0o777) == (cluster.home.stat().st_uid, 0o600)

    qsub = cluster.root / "head/qsub"
    qsub.write_text('#!/bin/sh\nprintf "%s|" "$PWD" "$INPUT" "$@"\n')
    qsub.chmod(0o755)
    request = job.record["suggested_request"]
    pbsmem = cluster.prefix / "bin/pbsmem"
    environment = os.environ | {"HOME": str(cluster.home), "PATH": str(qsub.parent)}
    output = subprocess.check_output([pbsmem, "resubmit", job.id], env=environment, text=True)
    assert output == f"{cluster.workdir}|a b|-V|-l|{request}|my job.pbs|"

    cluster.write_config(ledger_dir=str(cluster.node.directory / "spool/pbsmem/ledger"))
    environment = os.environ | {"PBSMEM_CONFIG": str(cluster.config)}
    assert request in subprocess.check_output([pbsmem, "show", job.id], env=environment, text=True)


@pytest.mark.parametrize("server_replies_at", ["start", "end"])
def test_history_has_arguments_if_server_replies_at_start_or_end(cluster, server_replies_at):
    (cluster.workdir / "job.pbs").touch()
    job = cluster.prepare_job("workload await go")
    status = "<Data><Job><submit_args>-V job.pbs</submit_args></Job></Data>"
    status_file = cluster.root / "server" / job.id
    status_file.write_text(status if server_replies_at == "start" else "")
    job.start_job()
    cache_file = cluster.node.state_dir / "qsub-arguments" / f"{job.id}+alice"
    wait_until(lambda: cache_file.exists() and cache_file.read_bytes(), "the first query")
    assert (cache_file.stat().st_uid, cache_file.stat().st_mode & 0o777) == (0, 0o600)
    status_file.write_text(status if server_replies_at == "end" else "")
    job.create_marker("go")
    job.wait_for_completion()
    (line,) = wait_until(lambda: read_history(cluster.home), "the history")
    assert line["submit_arguments"] == ["-V", "job.pbs"]
    assert not cache_file.exists()


def test_openpbs_array_arguments_are_queried_once_from_array(make_cluster):
    cluster = make_cluster(scheduler="openpbs")
    (cluster.workdir / "job.pbs").touch()
    first = cluster.prepare_job("true", index=1)
    status_file = cluster.root / "server" / first.id.replace("[1]", "[]")
    status_file.write_text("Job Id: 1\n    Submit_arguments = -J 1-2 job.pbs\n")
    first.start_job().wait_for_completion()
    wait_until(lambda: read_history(cluster.home), "the history")
    status_file.unlink()
    second = type(first)(cluster, first.id.replace("[1]", "[2]"), first.keys)
    second.start_job().wait_for_completion()
    wait_until(lambda: len(read_history(cluster.home)) == 2, "the history")
    for line in read_history(cluster.home):
        assert line["submit_arguments"] == ["-J", "1-2", "job.pbs"]


@pytest.mark.parametrize("fault", ["disabled", "locked", "symlink"])
def test_unwritable_history_does_not_affect_job_or_report(cluster, fault):
    cluster.write_config(user_history="no" if fault == "disabled" else "yes")
    file_name = time.strftime("node1-%Y-%m.jsonl", time.gmtime())
    script = {
        "symlink": f"ln -s {cluster.root}/etc ~/.local",
    }.get(fault, f"mkdir -p ~/{HISTORY_DIRECTORY}; touch ~/{HISTORY_DIRECTORY}/{file_name}")
    job = cluster.submit_job(script)
    job.wait_for_script()
    with contextlib.ExitStack() as stack:
        if fault == "locked":
            # The lock blocks the writer as a hung mount does.
            file = stack.enter_context((cluster.home / HISTORY_DIRECTORY / file_name).open())
            fcntl.flock(file, fcntl.LOCK_EX)
        assert "Memory report" in job.wait_for_completion().stdout
        assert job.read_ledger_line()["exit_status"] == 0
        assert read_history(cluster.home) == []
