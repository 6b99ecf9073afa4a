"""A command under `pbsmem run` sees its pipes, signals and terminal as it does without it."""

import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import termios

import pytest
from harness.checks import TIMEOUT_S, wait_until
from harness.installation import SANITIZED

pytestmark = pytest.mark.asan

SIGNAL_COUNTER = """
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
open("up", "w").close()
signal.sigwait([signal.SIGTERM])
print(1 if signal.sigtimedwait([signal.SIGTERM], 0.5) is None else 2)
"""

CURSES_PROGRAM = """
import curses
def read_keys(window):
    window.addstr("ready")
    keys = [window.getch(), window.getch()]
    print(keys == [ord("x"), curses.KEY_UP], file=open("keys", "w"), flush=True)
curses.wrapper(read_keys)
"""

STDERR_READER = """
import os, tty
tty.setcbreak(2)
print("ready", flush=True)
print(os.read(2, 1) == b"x", file=open("keys", "w"), flush=True)
"""


def run_shell(cli, line):
    return subprocess.run(
        ["bash", "-c", line], capture_output=True, timeout=TIMEOUT_S, **cli.options
    ).stdout


@pytest.mark.parametrize(
    "line",
    [
        "echo a >f; RUN tail -f f | head -1",
        "RUN yes | head -1; echo ${PIPESTATUS[0]}",
        "RUN head -c 100000 /dev/zero | sleep 0.2; echo ${PIPESTATUS[0]}",
        "RUN sh -c 'echo a; workload await gone sleep 0.3; echo b; touch after'"
        " | { head -1; exec <&-; touch gone; }; ls after",
        "RUN sh -c 'exec >&-; workload await eof' | { cat; touch eof; echo done; }",
        "{ yes; touch stopped; } | RUN sh -c 'exec <&-; workload await stopped; echo done'",
        "RUN sh -c 'test -e /dev/fd/0; echo $?' <&-",
        "RUN sh -c 'echo a; echo $? >status' >&-; cat status",
        "RUN sh -c 'test -e /dev/fd/2; echo $?' 2>&-",
        "RUN ls /proc/self/fd 7</dev/null",
        "RUN sh -c '{ workload await ended; echo late; } &'; touch ended",
        "RUN seq 500000 | md5sum",
        "trap '' CHLD HUP; RUN grep -E 'Sig(Blk|Ign)' /proc/self/status",
        "echo 'echo $#' >plain; chmod +x plain; RUN ./plain a b",
    ],
)
def test_stream_behavior_matches_direct_execution(cli, line):
    expected = run_shell(cli, "mkdir a; cd a; " + line.replace("RUN", "env"))
    assert run_shell(cli, line.replace("RUN", "pbsmem run --")) == expected


@pytest.mark.parametrize("target", ["process", "group", "timeout"])
def test_job_receives_one_sigterm(cli, target):
    argv = ["pbsmem", "run", "--", "/usr/bin/python3", "-c", SIGNAL_COUNTER]
    argv = ["timeout", "600", *argv] if target == "timeout" else argv
    with subprocess.Popen(argv, stdout=subprocess.PIPE, process_group=0, **cli.options) as process:
        wait_until((cli.directory / "up").exists, "the job")
        os.kill(-process.pid if target == "group" else process.pid, signal.SIGTERM)
        assert process.communicate(timeout=TIMEOUT_S)[0] == "1\n"


def run_on_terminal(cli, argv, keys=b""):
    """Types `keys` once the output contains "ready". Returns the output."""
    master, slave = pty.openpty()
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    initial_modes = termios.tcgetattr(master)
    argv = ["setsid", "--ctty", "env", "TERM=xterm", "PBSMEM_REPORT_TO=none", *argv]
    output = b""
    with subprocess.Popen(argv, stdin=slave, stdout=slave, stderr=slave, **cli.options) as process:
        try:
            while process.poll() is None or select.select([master], [], [], 0)[0]:
                if select.select([master], [], [], 0.1)[0]:
                    output += os.read(master, 4096)
                if keys and b"ready" in output:
                    os.write(master, keys)
                    keys = b""
                    process.wait(TIMEOUT_S)
        finally:
            process.kill()
    is_restored = termios.tcgetattr(master) == initial_modes
    os.close(master)
    os.close(slave)
    return output, is_restored


@pytest.mark.parametrize("program", [CURSES_PROGRAM, STDERR_READER], ids=["curses", "stderr"])
def test_keystrokes_are_forwarded_to_full_screen_program(cli, program):
    argv = ["pbsmem", "run", "--", "/usr/bin/python3", "-c", program]
    _, is_restored = run_on_terminal(cli, argv, b"x\x1bOA")
    assert (cli.directory / "keys").read_text() == "True\n"
    assert is_restored == (program == CURSES_PROGRAM)


def test_terminal_output_is_unchanged(cli):
    argv = ["sh", "-c", r"printf 'a\nb\r\n'; echo c >&2; stty size <&1; test -t 1 && echo tty"]
    assert run_on_terminal(cli, ["pbsmem", "run", "--", *argv]) == run_on_terminal(cli, argv)


def test_message_in_middle_of_long_output_is_found(cli):
    refusal = "/usr/bin/python3 -c 'bytearray(1 << 31)'"
    cli("run -l pvmem=1gb -- sh -c", f"seq 30000 >&2; {refusal}; seq 90000 >&2; exit 1")
    assert cli.record["nodes"][0]["clues"][0]["line"] == "MemoryError"


@pytest.mark.skipif(SANITIZED, reason="a sanitizer does not start under an address space limit")
def test_thread_creation_failure_does_not_orphan_job(cli):
    # A thread's stack has the size of the stack limit, so it does not fit.
    output = run_shell(cli, "ulimit -s 4000000 -v 2000000; pbsmem run -- touch ran; echo $?")
    assert output == "2\n"
    assert not (cli.directory / "ran").exists()


@pytest.mark.skipif(SANITIZED, reason="a sanitizer's runtime must be the first library")
def test_monitor_exception_does_not_orphan_job(cli, staging_directory):
    output = run_shell(
        cli,
        f"LD_PRELOAD={staging_directory}/lib/libthrowing_poll.so pbsmem run -- sh -c"
        " 'touch throw; workload await thrown; echo finished; exit 3' 2>&1; echo status $?",
    )
    assert "measuring failed, and the job continues: std::bad_alloc" in output
    assert "finished\n" in output
    assert output.endswith("status 3\n")
    assert (cli.record["exit_status"], cli.record["peak_rss_bytes"]) == (3, None)
