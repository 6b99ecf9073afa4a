"""--what-if: a configuration's policy, applied to past jobs."""

import pytest
from ledgers import (
    make_line,
    make_multi_node_lines,
    run_summary,
    serialize_lines,
    summarize_single_row,
)
from summary_data import GIB

KILL = "policy = kill\nram_per_core = 2gb\n"
LARGE_JOB = [make_line(1, 3 * GIB)]


@pytest.fixture
def write_config(tmp_path):
    def write_text(text):
        (tmp_path / "try.conf").write_text(text)
        return f"--what-if={tmp_path}/try.conf"

    return write_text


CASES = {
    "over the allowance": (KILL, LARGE_JOB, True),
    "a byte-order mark and CRLF": ("\ufeff" + KILL.replace("\n", "\r\n"), LARGE_JOB, True),
    "at the allowance": (KILL, [make_line(1, 2 * GIB)], False),
    "more cores": (KILL, [make_line(1, 3 * GIB, cores=2, node_cores=2)], False),
    "mapped files": (KILL, [make_line(1, 3 * GIB, peak_held_bytes=GIB)], False),
    "shorter than the grace": (KILL, [make_line(1, 3 * GIB, walltime_s=9)], False),
    "unmeasured": (KILL, [make_line(1, None)], False),
    "over on a sister": (KILL, make_multi_node_lines(1, [GIB // 2, 3 * GIB]), True),
    "within on each node": (KILL, make_multi_node_lines(1, [2 * GIB, 2 * GIB]), False),
    "warn": (KILL.replace("kill", "warn"), LARGE_JOB, False),
    "auto": ("policy = kill\n", [make_line(1, 100 * GIB)], False),
    "node section": (KILL + "[node.node0*]\nram_per_core = 4gb\n", LARGE_JOB, False),
    "queue section": (KILL + "[queue.batch]\nram_per_core = 4gb\n", LARGE_JOB, False),
    "user section": (KILL + "[user.alice]\npolicy = off\n", LARGE_JOB, False),
    "another user's section": (KILL + "[user.bob]\npolicy = off\n", LARGE_JOB, True),
    "disabled": (KILL + "[queue.batch]\nenabled = no\n", LARGE_JOB, False),
    "within its request": (KILL + "policy_basis = request\n", LARGE_JOB, False),
    "over its share of the request": (
        KILL + "policy_basis = request\n",
        make_multi_node_lines(1, [GIB // 2, 3 * GIB]),
        True,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_simulated_kill_matches_policy(write_config, case):
    config, lines, is_killed = CASES[case]
    assert summarize_single_row(lines, write_config(config))["would_kill"] == int(is_killed)
    assert summarize_single_row(lines, write_config(config), "--jobs")["would_kill"] is is_killed


def test_alternative_ram_per_core_values_preserve_config_sections(write_config):
    option = write_config(KILL + "[queue.himem]\nram_per_core = 64gb\n")
    lines = [make_line(peak, peak * GIB, cores=2, node_cores=2) for peak in (3, 5, 7, 20)]
    lines.append(make_line(1, 20 * GIB, queue="himem"))
    actual = summarize_single_row(lines, option)
    assert (actual["would_kill"], actual["would_kill_core_hours"]) == (3, 6)
    assert actual["would_kill_at"] == {"1gb": 4, "1536mb": 3, "3gb": 2, "4gb": 1, "8gb": 1}
    assert actual["would_kill_core_hours_at"]["3gb"] == 4
    for output_format in ("table", "html"):
        arguments = ["-", option, "--format", output_format]
        text = run_summary(*arguments, stdin=serialize_lines(lines)).stdout
        assert "would have killed up to 3 jobs (6.0 core-hours)" in text
        assert "shorter than the grace (10 s) would have been spared" in text


def test_jobs_shorter_than_grace_period_are_reported(write_config):
    lines = [make_line(1, 3 * GIB, walltime_s=9), make_line(2, walltime_s=9), make_line(3, 3 * GIB)]
    text = run_summary("-", write_config(KILL), stdin=serialize_lines(lines)).stdout
    assert "Not counted: 1 job over the allowance that ran for less than the grace." in text


def test_invalid_configuration_is_rejected(write_config):
    option = write_config(KILL + "ram_per_cor = 4gb\n")
    assert "try.conf:3: " in run_summary("-", option, status=2).stderr
