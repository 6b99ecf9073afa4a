"""The destinations of the report and the record."""

import json
import stat

import pytest
from harness.checks import assert_value_within_tolerance

pytestmark = pytest.mark.asan

REPORT_TITLE = "Memory report"


def list_report_files(directory):
    return sorted(path.name for path in directory.glob("*pbsmem*"))


@pytest.mark.parametrize(("umask", "mode"), [("", 0o600), ("027", 0o640)])
def test_record_has_user_ownership_and_job_umask(qsub_cluster, umask, mode):
    job = qsub_cluster.run_job("true", umask=umask)
    info = (job.workdir / f"{job.file_stem}.json").stat()
    assert (info.st_uid, stat.S_IMODE(info.st_mode)) == (job.workdir.stat().st_uid, mode)
    assert list_report_files(job.workdir) == [f"{job.file_stem}.json"]


@pytest.mark.parametrize(
    "output",
    ["logs/", "logs/run.log", "logs/x.$PBS_JOBID.$PBS_JOBNAME.log", "${PLACE}/run.log"],
)
def test_record_is_written_to_output_directory(qsub_cluster, output):
    logs = qsub_cluster.make_directory("logs")
    job = qsub_cluster.run_job("true", output=output, variables={"PLACE": "logs"})
    assert job.read_record(logs)["job_id"] == job.id
    assert list_report_files(job.workdir) == []
    assert REPORT_TITLE in job.stdout


@pytest.mark.parametrize("host", ["node1", "localhost"])
def test_relative_local_path_resolves_to_home(cluster, host):
    job = cluster.run_job("true", output=f"{host}:rel.log")
    assert job.read_record(cluster.home)["job_id"] == job.id
    assert cluster.read_calls("rcp") == []


def test_usecp_maps_output_directory(cluster):
    logs = cluster.make_directory("with space")
    cluster.append_mom_config(f"$usecp head:/export {cluster.workdir}")
    job = cluster.run_job("true", output="head:/export/with space/run.log")
    assert job.read_record(logs)["job_id"] == job.id
    assert cluster.read_calls("rcp") == []


def test_dev_null_output_writes_no_files(cluster):
    job = cluster.run_job("workload hold 50 sleep 0.5", output="/dev/null")
    assert not [
        *set((cluster.root / "home").rglob("*pbsmem*")) - {cluster.home / ".local/state/pbsmem"},
        *cluster.node.resolve_path("/dev").glob("*pbsmem*"),
    ]
    assert not list(cluster.node.state_dir.glob("kept/*/*"))
    assert_value_within_tolerance(job.read_ledger_line()["peak_rss_bytes"], 50)


def test_report_is_not_appended_to_csv_output(qsub_cluster):
    job = qsub_cluster.run_job("echo a,b", output="result.csv")
    assert job.stdout == "a,b\n"
    assert REPORT_TITLE in job.stderr


@pytest.mark.parametrize("join", ["oe", "eo"])
def test_joined_logs_contain_one_report(qsub_cluster, join):
    job = qsub_cluster.run_job("true", join=join)
    assert (job.stdout + job.stderr).count(REPORT_TITLE) == 1
    assert job.record["job_id"] == job.id


def test_join_eo_writes_record_to_error_directory(cluster):
    job = cluster.run_job("true", join="eo", output=f"{cluster.make_directory('unused')}/")
    assert job.record["job_id"] == job.id


def test_keep_files_writes_record_to_home(qsub_cluster):
    job = qsub_cluster.run_job("true", keep="oe")
    assert job.read_record(qsub_cluster.home)["job_id"] == job.id
    assert REPORT_TITLE in job.stdout


def test_array_record_name_contains_index(qsub_cluster):
    job = qsub_cluster.run_job("true", index=7)
    assert list_report_files(job.workdir) == [f"pbsmem-{job.id.split('[')[0]}-7.json"]
    assert job.record["job_id"] == job.id


def test_rerun_writes_separate_record(cluster):
    first = cluster.run_job(
        "[ -e ran ] || workload hold 100 sleep 0.5 mark ran; workload sleep 0.3"
    )
    second = first.start_rerun().wait_for_completion()
    (name,) = set(list_report_files(first.workdir)) - {f"{first.file_stem}.json"}
    rerun_record = json.loads((first.workdir / name).read_text())
    assert_value_within_tolerance(first.record["peak_rss_bytes"], 100)
    assert_value_within_tolerance(rerun_record["peak_rss_bytes"], 0)
    assert rerun_record["run_id"] != first.record["run_id"]
    assert second.stdout.count(REPORT_TITLE) == 2
    assert name in second.report.replace(" ", "")
    assert len(cluster.node.read_ledger()) == 2


def test_interactive_job_writes_text_report_file(cluster_by_event_mode):
    job = cluster_by_event_mode.run_job("workload hold 60 sleep 0.6", interactive=True)
    assert list_report_files(job.workdir) == [f"{job.file_stem}.json", f"{job.file_stem}.txt"]
    assert REPORT_TITLE in (job.workdir / f"{job.file_stem}.txt").read_text()
    # Two root forks of the MOM share the session, and a clean exit has the status of SIGKILL.
    assert_value_within_tolerance(job.record["peak_rss_bytes"], 60)
    assert_value_within_tolerance(job.record["peak_process_vmem_bytes"], 60)
    assert (job.status, job.record["verdict"]) == (265, "fit")


def test_job_without_prologue_is_unmeasured(cluster):
    job = cluster.run_job("workload hold 50", keys={"skip": "prologue"})
    for record in (job.record, job.read_ledger_line()):
        assert (record["verdict"], record["peak_rss_bytes"]) == ("unmeasured", None)
    assert REPORT_TITLE in job.stdout


def test_unstarted_job_produces_no_output(cluster):
    job = cluster.prepare_job("true").run_epilogue(status="-3")
    assert [run.name for run in cluster.node.read_hook_runs()] == ["epilogue"]
    assert (job.stdout, job.stderr, list_report_files(job.workdir)) == ("", "", [])


@pytest.mark.parametrize("name", ["A/../b", "-x", "A<&>,=%s%n", "$(touch${IFS}x);`touch${IFS}x`"])
def test_job_name_is_not_interpreted(cluster, name):
    job = cluster.run_job("true", name=name, output="log", join="oe")
    assert job.record["job_name"] == name
    assert [path.name for path in job.workdir.iterdir()] == [f"{job.file_stem}.json"]
    assert not list(cluster.root.rglob("x"))


def test_old_torque_argument_lists_are_supported(cluster):
    keys = {"prologue_arguments": "7", "epilogue_arguments": "10", "request": "", "used": ""}
    job = cluster.run_job("workload hold 50 sleep 0.5", keys=keys)
    assert_value_within_tolerance(job.record["peak_rss_bytes"], 50)


def test_job_variables_select_stream_formats_and_directory(qsub_cluster):
    reports = qsub_cluster.make_directory("reports")
    job = qsub_cluster.run_job(
        "true",
        variables={
            "PBSMEM_REPORT_TO": "stderr",
            "PBSMEM_REPORT_FILES": "json+csv+html+txt",
            "PBSMEM_REPORT_DIR": "reports",
        },
    )
    assert (job.stdout, job.stderr.count(REPORT_TITLE)) == ("", 1)
    assert list_report_files(reports) == [
        f"{job.file_stem}.{extension}" for extension in ("csv", "html", "json", "txt")
    ]


def test_job_variables_disable_report_but_not_ledger(cluster):
    variables = {"PBSMEM_REPORT_TO": "none", "PBSMEM_REPORT_FILES": "none", "PBSMEM_ENABLED": "no"}
    job = cluster.run_job("true", variables=variables | {"PBSMEM_CONFIG": "/dev/null"})
    assert (job.stdout, job.stderr, list_report_files(job.workdir)) == ("", "", [])
    assert job.read_ledger_line()["exit_status"] == 0


def test_invalid_job_variable_is_reported_in_log(qsub_cluster):
    job = qsub_cluster.run_job("true", variables={"PBSMEM_REPORT_FILES": "xls"})
    assert "PBSMEM_REPORT_FILES" in job.stdout + job.stderr
    assert "xls" in job.stdout + job.stderr
    assert job.record["job_id"] == job.id


@pytest.mark.parametrize("join", ["n", "oe"])
def test_binary_output_is_not_modified(cluster, join):
    job = cluster.run_job("seq 1000 | gzip", join=join)
    log = cluster.node.pbs_home / f"spool/{job.id}.OU"
    assert cluster.node.run_command("gzip", "-t", log, check=False).returncode == 0
    report = (job.workdir / f"{job.file_stem}.txt").read_text() if join == "oe" else job.stderr
    assert "Memory report" in report


def test_report_files_of_hidden_log_are_hidden(cluster):
    task_directory = cluster.make_directory("task")
    job = cluster.run_job("true", output="task/.command.log")
    assert [path.name for path in task_directory.iterdir()] == [f".{job.file_stem}.json"]
