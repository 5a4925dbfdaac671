import re

import pytest


@pytest.fixture
def box(tidied_box):
    return tidied_box


def test_the_shell_lasts(box):
    box.bash("mkdir sub; cd sub; name=owl; declare -A map=([k]=v); greet() { echo hi $name; }")
    assert box.bash("greet; pwd; echo ${map[k]}").text == "hi owl\n/workspace/sub\nv\n"


def test_a_failure_puts_standard_error_first(box):
    assert box.bash("echo out; echo err >&2").text == "out\nerr\n"
    failed = box.bash("echo out; echo err >&2; (exit 4)")
    assert (failed.text, failed.is_error) == ("err\nout\n[Exit status 4]", True)


def test_case_23_a_background_job_goes_on_and_its_output_stays_out_of_later_results(box):
    job = "(until [ -e go ]; do sleep 0.01; done; head -c 1000000 /dev/zero; echo late; touch finished; sleep 600)"
    assert box.bash(f"{job} & echo started").text == "started\n"
    assert box.bash("touch go; until [ -e finished ]; do sleep 0.01; done; kill -0 $! && echo alive").text == "alive\n"


@pytest.mark.parametrize("command", ["cat", "read x", "exec 0<&-", "exec >/dev/null 2>&1", "break", "return 1"])
def test_case_24_a_command_cannot_swallow_or_silence_the_next(box, command):
    box.bash("kept=yes")
    box.bash(command)
    assert box.bash("echo $kept").text == "yes\n"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("cat <<EOF\nbody\nEOF", "^body\n$"),
        ("cat <<EOF\nbody", "here-document at line 1 delimited by end-of-file"),
        ("echo 'open", "^bash: line 1: unexpected EOF while looking for matching"),
        ("if true; then", "syntax error"),
        ("x=$(cat <<EOF\nbody", "unexpected EOF"),
        ('echo "$(cat <<EOF\nbody\nEOF\n)"', "^body\n$"),
        ("echo continued \\", "^continued\n$"),
    ],
)
def test_case_25_unfinished_syntax_gets_bashs_own_answer(box, command, expected):
    assert re.search(expected, box.bash(command).text)
    assert box.bash("echo next").text == "next\n"


@pytest.mark.parametrize(
    ("commands", "ending"),
    [
        (["set -euo pipefail", "echo before; false"], "exited with status 1"),
        (["echo before; exit 3"], "exited with status 3"),
        (["echo before; kill -9 $$"], "was killed by signal 9"),
    ],
)
def test_case_26_a_shell_that_dies_is_reported_and_replaced(box, commands, ending):
    box.bash("cd /tmp")
    *_, last = [box.bash(command) for command in commands]
    assert last.is_error
    assert last.text.startswith(f"before\n[The shell {ending}.")
    assert box.bash("false; pwd").text == "/workspace\n"


def test_shell_options_and_traps_do_not_confuse_it(box):
    box.bash("set -C; trap 'echo traced' DEBUG; echo() { :; }; PATH=; IFS=x")
    assert box.bash("trap - DEBUG; printf works").text == "works"


@pytest.mark.parametrize(
    ("command", "timeout_ms"), [("echo first; yes", 1000), ("echo first; head -c 1G /dev/zero | tr '\\0' y", 0)]
)
def test_case_27_endless_output_is_capped_in_result_file_and_memory(box, command, timeout_ms):
    result = box.bash(command, timeout_ms=timeout_ms)
    assert len(result.text) < 30_500
    assert result.text.startswith("first\ny")
    saved = re.search(r"bytes are left out here. The first 16,777,216 bytes are in (\S+)\]\n\n?y", result.text)[1]
    assert box.bash(f"stat -c %s {saved}; head -1 {saved}").text == "16777216\nfirst\n"
    assert int(box.bash("grep VmHWM /proc/1/status").text.split()[1]) < 60_000


def test_long_output_is_saved_whole(box):
    result = box.bash("seq 20000; seq 5000 >&2")
    assert result.text.startswith("1\n2\n")
    assert result.text.endswith("4999\n5000\n")
    stdout, stderr = re.findall(r"All of it is in (\S+)\]", result.text)
    assert box.bash(f"seq 20000 | cmp - {stdout} && seq 5000 | cmp - {stderr} && echo same").text == "same\n"


@pytest.mark.parametrize("offset", range(4))
def test_case_6_a_cut_never_splits_a_character(box, offset):
    result = box.bash(f"python3 -c \"print('x' * {offset} + '🦉' * 20000 + 'x' * {offset})\"")
    assert "left out" in result.text
    assert "\ufffd" not in result.text


def test_a_timeout_ends_the_command_even_in_another_process_group(box):
    result = box.bash("echo begun; timeout 600 sleep 600", timeout_ms=300)
    assert result.is_error
    assert result.text.startswith("begun\n[Timed out after 0.3 s.")
    assert box.bash("sleep 0.1; cat /proc/[0-9]*/comm | grep -c -e sleep -e timeout").text.startswith("0\n")


def test_restart_gives_a_new_shell(box):
    box.bash("name=owl")
    assert not box.use("bash", restart=True).is_error
    assert box.bash("echo ${name:-gone}").text == "gone\n"


def test_calls_leak_no_descriptors_and_orphans_are_reaped(box):
    room = int(box.bash("grep FDSize /proc/1/status").text.split()[1])
    for _ in range(room):
        box.bash("(true &)")
    assert box.bash("sleep 0.1; ls -d /run/wakeful/*/ | wc -l; cat /proc/[0-9]*/stat | grep -c ') Z'").text.startswith(
        "1\n0\n"
    )
    assert int(box.bash("grep FDSize /proc/1/status").text.split()[1]) == room


@pytest.mark.parametrize(
    ("input", "complaint"),
    [
        ({}, "command: is required"),
        ({"command": 1}, "command: must be a string"),
        ({"cmd": "ls"}, "cmd: unknown field"),
        ({"command": "a\0b"}, "command: bash cannot take a NUL"),
        ({"command": "ls", "timeout_ms": True}, "timeout_ms: must be an integer"),
    ],
)
def test_bad_input_names_its_field(box, input, complaint):
    result = box.use("bash", **input)
    assert result.is_error
    assert result.text.startswith(complaint)


@pytest.mark.parametrize("idiom", ["[ -f missing ] && echo found", "! true"])
def test_set_e_spares_what_it_spares_in_any_shell(box, idiom):
    box.bash("set -e; kept=yes")
    assert box.bash(idiom).text == "[Exit status 1]"
    assert box.bash("echo $kept; false; echo not reached").text.startswith("yes\n[The shell exited")


def test_restart_ends_the_jobs_of_a_shell_that_has_exited(box):
    box.bash("sleep 600 & exit")
    box.use("bash", restart=True)
    assert box.bash("sleep 0.1; cat /proc/[0-9]*/comm | grep -c sleep").text.startswith("0\n")
