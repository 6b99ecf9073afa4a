"""The manual pages and the bash completion match the programs' options."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from harness.isolation import enter_isolated_mount_namespace


def capture_output(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def read_man_page(prefix: Path, name: str) -> str:
    return (prefix / f"share/man/man{name[-1]}/{name}").read_text().replace("\\-", "-")


def parse_option_names(help_text: str) -> set[str]:
    return set(re.findall(r"^ +(?:-\w[, \[]+)?(--[a-z-]+)", help_text, re.M)) - {"--help"}


def test_man_page_documents_all_commands_and_options(installed_prefix: Path) -> None:
    pbsmem = installed_prefix / "bin/pbsmem"
    page = read_man_page(installed_prefix, "pbsmem.1")
    commands = re.findall(r"^  ([a-z]+) ", capture_output(pbsmem, "--help"), re.M)
    assert len(commands) >= 6
    for command in commands:
        assert f".SS {command}\n" in page
        options = parse_option_names(capture_output(pbsmem, command, "--help"))
        assert options
        assert [option for option in options if option not in page] == []


def test_aggregate_man_page_documents_all_options(installed_prefix: Path) -> None:
    options = parse_option_names(
        capture_output(installed_prefix / "bin/pbsmem-aggregate", "--help")
    )
    page = read_man_page(installed_prefix, "pbsmem-aggregate.1")
    assert options
    assert [option for option in options if option not in page] == []


def test_config_references_match_parser(installed_prefix: Path, tmp_path: Path) -> None:
    template = (installed_prefix / "share/pbsmem/pbsmem.conf").read_text()
    defaults = re.findall(r"^#(\w+) = ?(.*)", template, re.M)
    page = read_man_page(installed_prefix, "pbsmem.conf.5")
    assert re.findall(r'^\.BR (\w+) " = ?(.*)"', page, re.M) == defaults
    manual = (installed_prefix / "share/doc/pbsmem/configuration.md").read_text()
    assert re.findall(r"^\| `([a-z_]+)` \| (?:`(.*?)`|empty) \|", manual, re.M) == defaults

    # The error for an unknown key lists all keys.
    (tmp_path / "pbsmem.conf").write_text("unknown = 1\nuser_history = no")
    enter_isolated_mount_namespace()
    result = subprocess.run(
        [installed_prefix / "bin/pbsmem", "run", "-o", tmp_path, "--", "true"],
        env={**os.environ, "PBSMEM_CONFIG": str(tmp_path / "pbsmem.conf")},
        capture_output=True,
        text=True,
    )
    assert f"expected one of {', '.join(key for key, _ in defaults)}\n" in result.stderr


@pytest.mark.parametrize(
    ("command_words", "expected_completions"),
    [
        (["s"], ["show", "summary"]),
        (["install", "--d"], ["--dry-run"]),
        (["show", "--format", "j"], ["json"]),
        (["summary", "--by", "a"], ["account", "array"]),
        (["install", "--mom-priv", "/"], []),
        (["nonsense", "--"], []),
    ],
)
def test_bash_completion_lists_expected_words(
    installed_prefix: Path, command_words: list[str], expected_completions: list[str]
) -> None:
    script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
                _pbsmem "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}" """
    completion = installed_prefix / "share/bash-completion/completions/pbsmem"
    output = capture_output(
        "bash", "-c", script, completion, installed_prefix / "bin/pbsmem", *command_words
    )
    assert output.split() == expected_completions
