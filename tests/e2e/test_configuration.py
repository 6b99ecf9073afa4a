"""The site's configuration, as the hooks and a running sampler apply it."""

import pytest
from harness.checks import assert_value_within_tolerance

pytestmark = pytest.mark.asan


def test_enabled_no_disables_hooks(cluster):
    cluster.write_config(enabled="no")
    cluster.append_mom_config("$ignvmem true")
    job = cluster.run_job("ulimit -v", resources="pvmem=1gb")
    assert job.stdout == "unlimited\n"
    assert not list(job.workdir.iterdir())
    assert not cluster.node.list_pids("pbsmem-sampler")
    assert not cluster.node.read_ledger()


def test_default_config_path_is_in_etc(make_cluster):
    node = (cluster := make_cluster()).node
    node.stop_mom()
    del node.environment["PBSMEM_CONFIG"]
    node.start_mom()
    node.resolve_path("/etc/pbsmem.conf").write_text("help_text = Contact the help desk.\n")
    assert "Contact the help desk." in cluster.run_job("exit 1").report


def test_user_section_overrides_queue_and_node_sections(cluster):
    cluster.write_config(
        "[user.bob]\nhelp_text = user\n[queue.big]\nhelp_text = queue\n"
        "[node.node*]\nhelp_text = node\n[node.gpu*]\nhelp_text = other\n",
        help_text="top",
    )
    assert cluster.run_job("true").record["help_text"] == "node"
    assert cluster.run_job("true", queue="big").record["help_text"] == "queue"
    assert cluster.run_job("true", queue="big", user="bob").record["help_text"] == "user"


def test_state_dir_and_ledger_dir_are_configurable(cluster):
    cluster.write_config(state_dir=f"{cluster.root}/state", ledger_dir=f"{cluster.root}/ledgers")
    cluster.run_job("workload hold 50 sleep 0.5")
    (line,) = cluster.node.read_ledger(cluster.root / "ledgers")
    assert_value_within_tolerance(line["peak_rss_bytes"], 50)
    (file,) = (cluster.root / "ledgers").iterdir()
    assert file.name == f"node1-{line['end_time'][:7]}.jsonl"
    assert (cluster.root / "state/socket").exists()
    assert not cluster.node.state_dir.exists()


@pytest.mark.tsan
def test_config_reload_applies_to_running_job(cluster):
    job = cluster.submit_job("workload hold 100 mark up sleep 60")
    job.wait_for_marker("up")
    cluster.write_config(
        policy="kill", ram_per_core="50mb", policy_grace="200ms", report_to="stderr"
    )
    job.wait_for_completion()
    assert job.record["verdict"] == "policy_killed"
    assert "Memory report" in job.stderr


def test_interval_setting_limits_sample_rate(cluster):
    cluster.write_config(interval="500ms")
    job = cluster.run_job("workload churn 2.5 0.05")
    # Samples come faster while a job starts.
    assert (
        sum(0.5 < elapsed_s < 2.5 for elapsed_s in job.record["nodes"][0]["timeline"]["elapsed_s"])
        <= 8
    )


def test_invalid_line_disables_kill_and_keeps_other_settings(cluster):
    cluster.config.write_text(
        "policy = kill\nram_per_core = 50mb\npolicy_grace = 100ms\nreport_files = json, txt\n"
        f"mail_command = {cluster.root}/bin/sendmail\nreport_to = printer\n"
    )
    job = cluster.run_job("workload hold 100 sleep 1.5")
    assert job.status == 0
    assert (job.workdir / f"{job.file_stem}.txt").exists()
    assert cluster.node.wait_for_syslog(f"{cluster.config}:6", "printer", "stdout")


def test_world_writable_config_is_ignored(cluster):
    cluster.write_config(report_to="none")
    cluster.config.chmod(0o666)
    assert "Memory report" in cluster.run_job("true").stdout
    assert cluster.node.wait_for_syslog(str(cluster.config), "writable")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffram_per_core = 1536mb\r\nreport_to = stderr\r\n",
        'RAM_per_core="1.5 GiB"  # large nodes\n\tReport_To = STDERR',
    ],
)
def test_config_accepts_bom_crlf_quotes_and_mixed_case(cluster, text):
    cluster.config.write_bytes(text.encode())
    job = cluster.run_job("true")
    assert "Memory report" in job.stderr
    assert job.record["nodes"][0]["machine"]["ram_per_core_bytes"] == 1536 << 20
