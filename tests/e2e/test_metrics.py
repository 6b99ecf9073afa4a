"""The metrics file, and the rules and dashboard that use it."""

import json
import re
import shutil
import subprocess

import pytest
from harness.checks import MIB, assert_value_within_tolerance, wait_until
from harness.installation import SOURCE_DIRECTORY

RULES_PATH = SOURCE_DIRECTORY / "packaging/prometheus/pbsmem-rules.yml"
DASHBOARD_PATH = SOURCE_DIRECTORY / "packaging/grafana/pbsmem-dashboard.json"
PROMETHEUS_CONFIG = f"""
global: {{scrape_interval: 500ms, evaluation_interval: 1s}}
rule_files: [{RULES_PATH}]
scrape_configs:
  - job_name: node
    static_configs: [{{targets: ["127.0.0.1:9100"]}}]
"""
# Runs in a network namespace of its own, until stdin closes.
SERVERS_SCRIPT = """
ip link set lo up
prometheus-node-exporter --web.listen-address=127.0.0.1:9100 --collector.disable-defaults \\
  --collector.textfile --collector.textfile.directory="$1" &
prometheus --web.listen-address=127.0.0.1:9090 --config.file=prometheus.yml --storage.tsdb.path=db &
echo started
cat
kill $(jobs -p)
wait
"""


@pytest.fixture(name="metrics_cluster")
def create_metrics_cluster(make_cluster):
    cluster = make_cluster(time_scale=0.02)
    (cluster.root / "textfiles").mkdir()
    cluster.write_config(
        metrics_file=str(cluster.root / "textfiles/pbsmem.prom"),
        policy="kill",
        ram_per_core="100mb",
        policy_grace="100ms",
    )
    return cluster


def read_samples(cluster):
    """Returns each sample's value by its name and labels, without the prefix pbsmem_."""
    path = cluster.root / "textfiles/pbsmem.prom"
    text = path.read_text() if path.exists() else ""
    return {name: float(value) for name, value in re.findall(r"(?m)^pbsmem_(.*) (\S+)$", text)}


def submit_exported_job(cluster):
    """Returns a running job and its labels, once its memory is in the metrics file."""
    job = cluster.submit_job("workload hold 60 await go", resources="mem=80mb,pvmem=1gb")
    labels = f'job_id="{job.id}",user="alice",queue="batch"'
    wait_until(
        lambda: read_samples(cluster).get(f"job_memory_bytes{{{labels}}}", 0) >= 60 * MIB,
        "the job's series",
    )
    return job, labels


@pytest.mark.asan
@pytest.mark.tsan
def test_job_series_are_removed_and_counters_persist_after_idle_exit(metrics_cluster):
    cluster = metrics_cluster
    cluster.run_job("workload hold 150 sleep 60")
    cluster.node.wait_for_process_exit("pbsmem-sampler")
    assert read_samples(cluster)["sampler_running"] == 0

    job, labels = submit_exported_job(cluster)
    samples = read_samples(cluster)
    assert_value_within_tolerance(samples[f"job_peak_memory_bytes{{{labels}}}"], 60)
    assert samples[f"job_request_bytes{{{labels}}}"] == 80 * MIB
    assert samples[f'job_limit_bytes{{{labels},limit="allowance"}}'] == 100 * MIB
    assert samples['jobs_finished_total{verdict="policy_killed"}'] == 1
    assert samples['policy_actions_total{action="kill"}'] == samples["sampler_running"] == 1
    job.create_marker("go")
    verdict = job.wait_for_completion().record["verdict"]
    counter_name = f'jobs_finished_total{{verdict="{verdict}"}}'
    wait_until(lambda: read_samples(cluster)[counter_name] == 1, "the verdict's counter")
    assert not [name for name in read_samples(cluster) if job.id in name]


def test_prometheus_scrapes_node_and_evaluates_each_dashboard_query(metrics_cluster, tmp_path):
    if not shutil.which("promtool") or not shutil.which("prometheus-node-exporter"):
        pytest.skip("needs prometheus and prometheus-node-exporter")
    submit_exported_job(metrics_cluster)
    directory = metrics_cluster.root / "textfiles"
    metrics = (directory / "pbsmem.prom").read_bytes()
    subprocess.run(["promtool", "check", "metrics"], input=metrics, check=True)
    subprocess.run(["promtool", "check", "rules", RULES_PATH], check=True)
    for name in re.findall(r"pbsmem_\w+", RULES_PATH.read_text() + DASHBOARD_PATH.read_text()):
        assert f"\n{name}".encode() in metrics

    (tmp_path / "prometheus.yml").write_text(PROMETHEUS_CONFIG)
    with subprocess.Popen(
        ["unshare", "--net", "bash", "-c", SERVERS_SCRIPT, "bash", directory],
        cwd=tmp_path,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as servers:
        assert servers.stdout.readline() == b"started\n"

        def has_data(query):
            namespace_option = f"--net=/proc/{servers.pid}/ns/net"
            command = ["promtool", "query", "instant", "-o", "json", "http://127.0.0.1:9090", query]
            result = subprocess.run(["nsenter", namespace_option, *command], capture_output=True)
            return result.returncode == 0 and json.loads(result.stdout)

        wait_until(lambda: has_data("increase(pbsmem_alerts_total[1m])"), "two scrapes")
        for panel in json.loads(DASHBOARD_PATH.read_text())["panels"]:
            for target in panel["targets"]:
                assert has_data(re.sub(r"\$\w+", ".*", target["expr"])), target
