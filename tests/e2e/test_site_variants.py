"""Advice and policy under a site's queue limits, enforcement settings and builds."""

import pytest

pytestmark = pytest.mark.asan

REFUSED_COMMAND = "/usr/bin/python3 -c 'bytearray(900 << 20)'"
QUEUE_STATUS = """Queue: batch
    queue_type = Execution
    resources_max.pvmem = 200mb
    enabled = True
    started = True

Queue: large
    queue_type = Execution
    enabled = True
    started = True
"""


def install_clients(cluster, queues=QUEUE_STATUS, server="", node=""):
    """Replaces qstat and pbsnodes by scripts that print these statuses and log their arguments."""
    for name, text in {"-Q": queues, "-B": f"Server: head\n{server}", "node1": node}.items():
        (cluster.root / "server" / name).write_text(text)
    for name in ("qstat", "pbsnodes"):
        path = cluster.root / "bin" / name
        path.unlink(missing_ok=True)
        path.write_text(
            f'#!/bin/sh\necho "$*" >>{cluster.root}/calls/site-$(id -u)\n'
            f'exec cat "{cluster.root}/server/$1"\n'
        )
        path.chmod(0o755)


def test_recommendation_reports_script_line_and_eligible_queue(make_cluster):
    cluster = make_cluster()
    install_clients(cluster)
    script = f"#!/bin/sh\n#PBS -N fit\n#PBS -l pvmem=200M\n{REFUSED_COMMAND}\n"
    jobs = [cluster.run_job("", resources="pvmem=200mb", keys={"script": script}) for _ in "ab"]
    for job in jobs:
        assert job.record["suggested_queue"] == "large"
        assert "pvmem=200M on line 3 of the script" in " ".join(job.record["explanation"])
    assert cluster.read_calls("site-0").count("-Q -f") == 1


def test_np_limits_core_count_and_mail_uses_mail_domain(make_cluster):
    cluster = make_cluster()
    install_clients(cluster, server="    mail_domain = example.org\n", node="node1\n     np = 1\n")
    cluster.write_config(policy="kill", ram_per_core="100mb", policy_grace="300ms")
    job = cluster.run_job("workload hold 150 sleep 60")
    assert (job.record["verdict"], job.record["suggested_request"]) == ("policy_killed", None)
    assert [mail["To"] for mail in cluster.wait_for_all_mails()] == ["alice@example.org"]


def test_policy_counts_every_board_of_a_numa_host(make_cluster):
    cluster = make_cluster()
    cluster.write_config(policy="kill", ram_per_core="100mb", policy_grace="100ms")
    job = cluster.prepare_job("workload hold 150 sleep 1.5", resources="nodes=1:ppn=2")
    job.keys |= {"hosts": "node1-0+node1-1", "exec_host": "node1-0/0+node1-1/0"}
    record = job.start_job().wait_for_completion().record
    assert (record["verdict"], record["node_count"], record["cores"]) == ("fit", 1, 2)


@pytest.mark.parametrize("is_enforced", [False, True])
def test_openpbs_mem_includes_summed_rss_only_if_enforced(make_cluster, is_enforced):
    cluster = make_cluster(scheduler="openpbs")
    cluster.append_mom_config("$enforce mem" if is_enforced else "")
    job = cluster.run_job("workload hold 100 fork 5 [ sleep 1.5 ] wait")
    mem_mib = job.record["recommended_request"]["mem_bytes"] >> 20
    assert mem_mib >= 600 if is_enforced else mem_mib < 600
