"""The peak in the record and the report is accurate where the scheduler's value is not."""

import csv
import io
import subprocess

import pytest
from harness.checks import MIB, assert_value_within_tolerance

WORKLOADS = {
    "held": "workload hold 200 sleep 1",
    "spike": "workload sleep 0.3 spike 200 0.2 sleep 0.5",
    "idle-forks": "workload hold 200 fork 4 [ sleep 1 ] wait",
    "daemon": "workload daemon [ hold 200 sleep 1 mark done ] await done",
}


@pytest.mark.parametrize("name", WORKLOADS)
def test_peak_is_within_tolerance(qsub_cluster_by_event_mode, name):
    job = qsub_cluster_by_event_mode.run_job(WORKLOADS[name])
    assert job.status == 0
    assert_value_within_tolerance(job.record["peak_rss_bytes"], 200)
    assert_value_within_tolerance(job.reported_peak_bytes, 200)


@pytest.mark.asan
def test_record_and_ledger_contain_job_attributes(cluster):
    job = cluster.run_job(
        "workload hold 100 sleep 1 exit 3",
        resources="nodes=1:ppn=2,pvmem=1gb,pmem=512mb",
        name="fit-model",
        queue="long",
        account="proj1",
    )
    record, line = job.record, job.read_ledger_line()
    expected = {
        "format": 1,
        "job_id": job.id,
        "job_name": "fit-model",
        "user": "alice",
        "group": "alice",
        "queue": "long",
        "account": "proj1",
        "exit_status": 3,
        "cores": 2,
        "node_count": 1,
    }
    assert {key: record[key] for key in expected} == expected
    assert record["request"]["pmem_bytes"] == 512 * MIB
    assert record["request"]["mem_bytes"] is None
    assert job.keys["start_time"] in record["run_id"]
    assert record["walltime_s"] >= 1
    assert record["nodes"][0]["programs"][0]["name"] == "workload"
    assert_value_within_tolerance(record["peak_process_vmem_bytes"], 100)
    assert (line["node"], line["role"]) == ("node1", "first")
    assert "nodes" not in line
    for key in (*expected, "run_id", "peak_rss_bytes", "verdict", "suggested_request"):
        assert line[key] == record[key]
    assert "C00C1E" not in str(record) + str(line)


def test_report_is_ascii_and_follows_job_output(qsub_cluster):
    job = qsub_cluster.run_job("echo result; workload hold 100 sleep 0.5 exit 1", name="n" * 200)
    assert job.stdout.startswith("result\n")
    assert job.stdout.count("Memory report: " + job.id) == 1
    assert job.stdout.isascii()
    assert max(len(line) for line in job.stdout.splitlines() if "pbsmem-" not in line) <= 80
    assert job.stderr == ""


def test_report_of_successful_short_job_has_at_most_8_lines(qsub_cluster):
    job = qsub_cluster.run_job("workload hold 100 sleep 0.5", resources="pvmem=256mb")
    assert job.record["verdict"] == "fit"
    assert len(job.stdout.splitlines()) <= 8


def test_empty_job_peak_is_nonzero_and_excludes_mom(qsub_cluster_by_event_mode):
    peak = qsub_cluster_by_event_mode.run_job("true").record["peak_rss_bytes"]
    assert peak is None or 0 < peak < 16 * MIB


@pytest.mark.tsan
def test_jobs_of_same_user_are_accounted_separately(cluster_by_event_mode):
    script = "workload daemon [ hold {0} sleep 0.5 mark {0} await go ] await go"
    jobs = {size: cluster_by_event_mode.submit_job(script.format(size)) for size in (60, 140)}
    for size, job in jobs.items():
        job.wait_for_marker(str(size))
    job.create_marker("go")
    for size, job in jobs.items():
        assert_value_within_tolerance(job.wait_for_completion().record["peak_rss_bytes"], size)


def test_residual_process_is_reported_and_not_killed(cluster):
    job = cluster.run_job(
        "workload daemon [ name survivor hold 50 mark up sleep 600 ] await up sleep 0.5"
    )
    assert job.record["nodes"][0]["outlived_by"] == ["survivor"]
    assert "survivor" in job.report
    assert cluster.node.list_pids("survivor")


@pytest.mark.parametrize("name", ["a) R 1 (b", r"x\ny", r"\e[2J\xff"])
@pytest.mark.asan
def test_special_characters_in_process_name_are_escaped(cluster, name):
    job = cluster.run_job(f"workload name $'{name}' hold 80 sleep 0.5 exit 1")
    assert_value_within_tolerance(job.record["peak_rss_bytes"], 80)
    assert all(line.isascii() and line.isprintable() for line in job.stdout.split("\n"))


def test_timeline_csv_loads_and_plots_in_r(cluster, rscript_path):
    job = cluster.run_job("workload grow 100 20 0.2 sleep 0.3")
    show_argv = [cluster.prefix / "bin/pbsmem", "show", job.id, "--format", "csv"]
    text = subprocess.check_output(show_argv, cwd=job.workdir, text=True)
    rows = list(csv.DictReader(io.StringIO(text)))
    assert_value_within_tolerance(max(int(row["rss_bytes"]) for row in rows), 100)
    plot = 't <- read.csv(file("stdin")); plot(rss_bytes ~ elapsed_s, t); cat(max(t$rss_bytes))'
    peak = subprocess.check_output(
        [rscript_path, "-e", plot], input=text, cwd=job.workdir, text=True
    )
    assert_value_within_tolerance(float(peak), 100)
    assert (job.workdir / "Rplots.pdf").exists()
