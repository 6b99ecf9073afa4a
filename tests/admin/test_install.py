"""pbsmem install and uninstall."""

import os
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import pytest
from scheduler_home import OTHER_UID, TORQUE_HOOKS, MomHome

PRINT_CALL_SCRIPT = 'printf "[%s]" "${0##*/}" "$PPID" "$@"; echo said >&2; exit 3'


def assert_site_hook_runs(mom_home: MomHome, name: str) -> None:
    result = mom_home.run_hook(name)
    assert result.stdout == f"[{name}][{os.getpid()}][7.head][two words][]"
    assert (result.stderr, result.returncode) == ("said\n", 3)


def test_hooks_are_installed_with_required_owner_and_mode(mom_home: MomHome) -> None:
    os.umask(0o077)
    output = mom_home.run_pbsmem("install")
    assert f"Torque in {mom_home.mom_priv}" in output
    assert sorted(mom_home.take_snapshot()) == sorted([*TORQUE_HOOKS, "pbsmem-sampler"])
    for name in TORQUE_HOOKS:
        hook = mom_home.mom_priv / name
        assert f"install {name}\n" in output
        assert (hook.lstat().st_uid, hook.lstat().st_mode) == (0, 0o100755)
        original = mom_home.prefix / "libexec/pbsmem" / name.removesuffix(".parallel")
        assert hook.read_bytes() == original.read_bytes()
    assert (
        mom_home.mom_priv / "pbsmem-sampler"
    ).readlink() == mom_home.prefix / "libexec/pbsmem/sampler"


def test_job_type_hook_is_chained_and_restored(mom_home: MomHome) -> None:
    mom_home.write_script("prologue.gpu", PRINT_CALL_SCRIPT)
    mom_home.write_script("prologue.bak", PRINT_CALL_SCRIPT)
    mom_home.write_script("prologue", f"exec {mom_home.write_script('prologue.common')}")
    before = mom_home.take_snapshot()
    output = mom_home.run_pbsmem("install")
    assert "install prologue.gpu" in output
    assert "prologue.common" not in output + mom_home.run_pbsmem("install")
    assert "prologue.bak" not in output
    assert_site_hook_runs(mom_home, "prologue.gpu")
    mom_home.run_pbsmem("uninstall")
    assert mom_home.take_snapshot() == before


def test_openpbs_install_creates_two_hooks(mom_home: MomHome) -> None:
    (mom_home.mom_priv / "hooks").mkdir()
    assert "OpenPBS in" in mom_home.run_pbsmem("install", "--mom-priv", mom_home.mom_priv)
    assert sorted(mom_home.take_snapshot()) == ["epilogue", "hooks", "pbsmem-sampler", "prologue"]


@pytest.mark.parametrize("command", ["install", "uninstall"])
def test_dry_run_matches_execution_and_command_is_idempotent(
    mom_home: MomHome, command: str
) -> None:
    mom_home.write_script("prologue")
    if command == "uninstall":
        mom_home.run_pbsmem("install")
    before = mom_home.take_snapshot()
    planned = mom_home.run_pbsmem(command, "--dry-run")
    assert mom_home.take_snapshot() == before
    assert mom_home.run_pbsmem(command).startswith(planned.replace("would ", ""))
    after = mom_home.take_snapshot()
    assert after != before
    assert "nothing to do" in mom_home.run_pbsmem(command)
    assert mom_home.take_snapshot() == after


def create_script_hooks(mom_home: MomHome) -> None:
    for name in TORQUE_HOOKS:
        os.chown(mom_home.write_script(name, PRINT_CALL_SCRIPT, 0o500), 0, OTHER_UID)


def create_sibling_symlink_hooks(mom_home: MomHome) -> None:
    for name in ("prologue", "epilogue"):
        mom_home.write_script(name, PRINT_CALL_SCRIPT)
    (mom_home.mom_priv / "prologue.parallel").symlink_to("./prologue")
    (mom_home.mom_priv / "epilogue.parallel").symlink_to(mom_home.mom_priv / "epilogue")


def create_external_symlink_hooks(mom_home: MomHome) -> None:
    target = mom_home.write_script("../common.sh", PRINT_CALL_SCRIPT).resolve()
    for name in TORQUE_HOOKS:
        (mom_home.mom_priv / name).symlink_to(target if "." in name else "../common.sh")


def create_hard_linked_hooks(mom_home: MomHome) -> None:
    target = mom_home.write_script("site/common", PRINT_CALL_SCRIPT)
    for name in TORQUE_HOOKS:
        os.link(target, mom_home.mom_priv / name)


@pytest.mark.parametrize(
    "create_hooks",
    [
        create_script_hooks,
        create_sibling_symlink_hooks,
        create_external_symlink_hooks,
        create_hard_linked_hooks,
    ],
)
def test_site_hooks_are_chained_and_restored(
    mom_home: MomHome, create_hooks: Callable[[MomHome], None]
) -> None:
    create_hooks(mom_home)
    before = mom_home.take_snapshot()
    mom_home.run_pbsmem("install")
    for name in TORQUE_HOOKS:
        assert (mom_home.mom_priv / name).read_bytes().startswith(b"\x7fELF")
        assert_site_hook_runs(mom_home, name)
    mom_home.run_pbsmem("uninstall")
    assert mom_home.take_snapshot() == before


def test_site_hooks_run_after_prefix_is_removed(mom_home: MomHome) -> None:
    create_script_hooks(mom_home)
    mom_home.copy_prefix()
    mom_home.run_pbsmem("install")
    shutil.rmtree(mom_home.prefix)
    for name in TORQUE_HOOKS:
        assert_site_hook_runs(mom_home, name)


def test_uninstall_restores_edited_and_added_site_hooks(mom_home: MomHome) -> None:
    mom_home.write_script("prologue")
    mom_home.run_pbsmem("install")
    mom_home.write_script("site/prologue", PRINT_CALL_SCRIPT)
    mom_home.write_script("site/epilogue", PRINT_CALL_SCRIPT)
    mom_home.run_pbsmem("uninstall")
    assert sorted(mom_home.take_snapshot()) == ["epilogue", "prologue"]
    assert_site_hook_runs(mom_home, "prologue")
    assert_site_hook_runs(mom_home, "epilogue")


def test_uninstall_preserves_replaced_hook(mom_home: MomHome) -> None:
    mom_home.run_pbsmem("install")
    mom_home.write_script("prologue", PRINT_CALL_SCRIPT)
    mom_home.run_pbsmem("uninstall")
    assert list(mom_home.take_snapshot()) == ["prologue"]
    assert_site_hook_runs(mom_home, "prologue")


@pytest.mark.parametrize("next_command", ["install", "uninstall"])
def test_interrupted_install_can_be_completed_or_reverted(
    mom_home: MomHome, next_command: str
) -> None:
    hook = mom_home.write_script("prologue", PRINT_CALL_SCRIPT)
    mom_home.run_pbsmem("install")
    hook.unlink()
    os.link(mom_home.mom_priv / "site/prologue", hook)
    mom_home.run_pbsmem(next_command)
    assert_site_hook_runs(mom_home, "prologue")
    assert (mom_home.mom_priv / "site").exists() == (next_command == "install")


def test_install_replaces_symlinks_with_copies(mom_home: MomHome) -> None:
    hook = mom_home.mom_priv / "prologue"
    hook.symlink_to(mom_home.prefix / "libexec/pbsmem/prologue")
    assert "update prologue\n" in mom_home.run_pbsmem("install")
    assert not hook.is_symlink()
    assert not (mom_home.mom_priv / "site").exists()


def test_site_hook_runs_during_concurrent_upgrades(mom_home: MomHome) -> None:
    create_script_hooks(mom_home)
    old, new = mom_home.copy_prefix("old"), mom_home.copy_prefix("new")
    with open(new / "libexec/pbsmem/prologue", "ab") as hook:
        hook.write(b"another version")
    mom_home.run_pbsmem("install")

    def run_upgrades() -> None:
        for prefix in [old, new] * 5:
            assert "update prologue\n" in MomHome(mom_home.root, prefix).run_pbsmem("install")

    with ThreadPoolExecutor() as pool:
        upgrade_future = pool.submit(run_upgrades)
        while not upgrade_future.done():
            assert_site_hook_runs(mom_home, "prologue")
        upgrade_future.result()


def test_concurrent_installs_are_serialized(mom_home: MomHome) -> None:
    create_script_hooks(mom_home)
    with ThreadPoolExecutor(6) as pool:
        outputs = list(pool.map(mom_home.run_pbsmem, ["install"] * 6))
    assert sum("nothing to do" in output for output in outputs) == 5
    assert_site_hook_runs(mom_home, "epilogue")


def test_install_repairs_overwritten_hook_and_keeps_newer_script(mom_home: MomHome) -> None:
    mom_home.write_script("prologue", "echo first")
    mom_home.run_pbsmem("install")
    site_directory = mom_home.mom_priv / "site"
    for body, backup, saved_body in [
        ("echo second", "prologue.old", "echo first"),
        (PRINT_CALL_SCRIPT, "prologue.old.2", "echo second"),
    ]:
        mom_home.write_script("prologue", body)
        assert f"save site/prologue as site/{backup}," in mom_home.run_pbsmem("install")
        assert saved_body in (site_directory / backup).read_text()
    assert (mom_home.mom_priv / "prologue").read_bytes().startswith(b"\x7fELF")
    assert_site_hook_runs(mom_home, "prologue")
    assert "nothing to do" in mom_home.run_pbsmem("install")


def test_install_keeps_site_script_that_is_newer_than_overwriting_one(mom_home: MomHome) -> None:
    mom_home.write_script("prologue", PRINT_CALL_SCRIPT)
    mom_home.run_pbsmem("install")
    os.utime(mom_home.write_script("prologue", "echo outdated"), (0, 0))
    assert "since site/prologue is newer" in mom_home.run_pbsmem("install")
    assert "echo outdated" in (mom_home.mom_priv / "site/prologue.old").read_text()
    assert_site_hook_runs(mom_home, "prologue")


def create_symlink_to_prologue(mom_home: MomHome) -> None:
    (mom_home.mom_priv / "prologue.user").symlink_to(mom_home.write_script("prologue"))


UNSAFE_SETUPS: dict[str, Callable[[MomHome], object]] = {
    "prologue is writable by group": lambda mom_home: mom_home.write_script("prologue", mode=0o775),
    "epilogue is not readable and executable": lambda mom_home: mom_home.write_script(
        "epilogue", mode=0o644
    ),
    "prologue is not owned by root": lambda mom_home: os.chown(
        mom_home.write_script("prologue"), OTHER_UID, 0
    ),
    "prologue is missing": lambda mom_home: (mom_home.mom_priv / "prologue").symlink_to("nowhere"),
    "prologue is not a regular file": lambda mom_home: os.mkfifo(mom_home.mom_priv / "prologue"),
    "two different hooks": lambda mom_home: [
        mom_home.write_script("prologue"),
        mom_home.write_script("site/prologue", ""),
    ],
    "does not run now and would start to": lambda mom_home: mom_home.write_script("site/prologue"),
    "site is not a directory": lambda mom_home: mom_home.write_script("site"),
    "mom_priv is writable by others": lambda mom_home: mom_home.mom_priv.chmod(0o777),
    "prologue.user links through a hook": create_symlink_to_prologue,
    "prologue:2: the script uses its own directory": lambda mom_home: mom_home.write_script(
        "prologue", '. "$(dirname "$0")/common.sh"'
    ),
    "prologue.parallel:2: the script sources a hook": lambda mom_home: mom_home.write_script(
        "prologue.parallel", f'true && . "{mom_home.write_script("prologue")}"'
    ),
    "epilogue.precancel:2: the script sources a hook": lambda mom_home: mom_home.write_script(
        "epilogue.precancel", "/bin/bash ./epilogue $@"
    ),
    "sampler is missing": lambda mom_home: (
        mom_home.copy_prefix() / "libexec/pbsmem/sampler"
    ).unlink(),
    "lib is not owned by root": lambda mom_home: os.chown(
        mom_home.copy_prefix() / "lib", OTHER_UID, 0
    ),
    "libother.so is writable by others": lambda mom_home: (
        (library := mom_home.copy_prefix() / "lib/pbsmem/libother.so").touch(),
        library.chmod(0o666),
    ),
}


@pytest.mark.parametrize("message", UNSAFE_SETUPS)
def test_unsafe_install_is_rejected_before_any_change(mom_home: MomHome, message: str) -> None:
    UNSAFE_SETUPS[message](mom_home)
    before = mom_home.take_snapshot()
    assert message in mom_home.run_pbsmem("install", status=2)
    assert mom_home.take_snapshot() == before


def test_force_moves_script_that_uses_its_directory(mom_home: MomHome) -> None:
    mom_home.write_script("prologue", 'dirname "$0"')
    mom_home.run_pbsmem("install", "--force")
    assert mom_home.run_hook("prologue").stdout == f"{mom_home.mom_priv}/site\n"


def test_error_message_names_invalid_directory(mom_home: MomHome) -> None:
    for argument, message in [
        (mom_home.root / "none", "none: No such file or directory"),
        (mom_home.config, "is not a directory"),
        (mom_home.mom_priv.parent, f"use --mom-priv {mom_home.mom_priv}"),
        ("", "--mom-priv is empty"),
    ]:
        assert message in mom_home.run_pbsmem("install", "--mom-priv", argument, status=2)
    assert "goes after --mom-priv" in mom_home.run_pbsmem("install", mom_home.mom_priv, status=2)
    assert mom_home.take_snapshot() == {}


@pytest.mark.parametrize("command", ["install", "uninstall", "doctor"])
def test_non_root_user_can_only_print_help(mom_home: MomHome, command: str) -> None:
    assert "must be run as root" in mom_home.run_pbsmem(command, status=2, user=OTHER_UID)
    assert "--mom-priv DIR" in mom_home.run_pbsmem(command, "--help", user=OTHER_UID)
