import os
import re
from pathlib import Path

import pytest

from tests.sandbox.sites import Box
from wakeful import InvalidRequest
from wakeful_sandbox.backends import bubblewrap
from wakeful_sandbox.hand.results import SAVED_FOLDERS

MANY = """\
import os, time
count = 0
try:
    while count < 100:
        if not os.fork():
            os.close(1), os.close(2), time.sleep(60), os._exit(0)
        count += 1
except OSError:
    open("count", "w").write(str(count))
print(count)
"""


def test_a_box_has_no_capabilities_and_cannot_gain_any(box):
    status = dict(line.split(":\t", 1) for line in box.bash("cat /proc/self/status").text.splitlines())
    assert {status[f"Cap{kind}"] for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb")} == {"0" * 16}
    assert status["NoNewPrivs"] == "1"
    assert box.bash("unshare --user true").is_error


def test_a_box_is_never_root_on_the_host(box, site):
    box.bash(f"touch {box.session_id}")
    (made,) = site.workspaces(box.wakeful, box.session_id)
    assert made.stat().st_uid == (1000 if site.has_image else os.geteuid() or bubblewrap.NOBODY)


def test_a_box_cannot_reach_wakefuls_port_on_the_hosts_loopback(box, site):
    port = box.wakeful.url.rpartition(":")[2]
    assert "Connection refused" in box.bash(f"echo > /dev/tcp/127.0.0.1/{port}").text
    assert box.bash("tail -n +3 /proc/net/dev | cut -d: -f1").text.split() == ["lo", *(["eth0"] if site.node else [])]


def test_a_box_sees_nothing_private_of_the_host(box, site):
    private = [box.wakeful.data_dir, Path(__file__), "/etc/ssh", "/var/run/docker.sock"]
    private += [] if site.has_image else [Path.home(), "/etc/shadow", "/etc/machine-id", "/var/lib"]
    assert box.bash(f"for path in {' '.join(map(str, private))}; do [ -e $path ] && echo $path; done; :").text == ""
    assert box.bash("find /usr/etc /usr/local/etc -type f 2>/dev/null; :").text == ""
    assert site.has_image or box.bash("cut -d: -f1 /etc/passwd").text == "agent\nnobody\n"
    ours = r"(?i)proxy|REGISTRY|INDEX|CERT|_CA[_IF]|^(APT_CONFIG|NODE_|GEM_|NPM_CONFIG_PREFIX|PIP_BREAK_)"
    names = {name for name in box.bash("env | cut -d= -f1").text.split() if not re.search(ours, name)}
    usual = "PATH HOME USER SHELL LANG LC_CTYPE TERM PAGER PWD SHLVL _ WAKEFUL_CALL_ID WAKEFUL_SHELL"
    assert names == {*usual.split(), *(["HOSTNAME", "FROM_IMAGE"] if site.has_image else [])}


def test_a_data_folder_under_usr_is_covered(tmp_path):
    command = " ".join(bubblewrap.command(tmp_path, None, Path("/usr/share"), 3, 4, []))
    assert command.index("--ro-bind /usr /usr") < command.index("--tmpfs /usr/share")


def test_only_the_saved_folders_are_writable(box):
    folders = "/ /usr /etc /dev /opt/packages /workspace ~ /tmp /mnt/user /mnt/session/outputs"
    writable = box.bash(f"for folder in {folders}; do touch $folder/probe 2>/dev/null && echo $folder; done").text
    assert writable.split() == list(SAVED_FOLDERS)


def test_sessions_share_nothing(box):
    box.bash("touch mine /tmp/mine ~/mine /dev/shm/mine; sleep 600 &")
    assert (
        Box(box.wakeful).bash("find /workspace /tmp ~ /dev/shm -name mine; cat /proc/*/comm | grep sleep; :").text == ""
    )


def test_commands_can_neither_kill_the_hand_nor_take_its_socket(box):
    box.bash("kill -9 1; kill -INT 1; kill -STOP 1; kill -9 -1")
    assert "Permission denied" in box.bash("ls /proc/1/fd").text
    assert "socket" not in box.bash("ls -l /proc/$$/fd").text
    assert "Permission denied" in box.bash("cat /proc/1/environ").text
    assert box.use("read", file_path="/proc/self/environ").is_error
    assert box.bash("true").notice is None


def test_a_command_at_the_memory_limit_is_killed_and_the_box_lives(site):
    box = site.box(resources={"memory_mb": 128})
    assert "memory limit" in box.bash("python3 -c 'b\"x\" * 2**29'").text
    survivor = box.bash("python3 -c 'print(len(b\"x\" * 2**24))'")
    assert (survivor.text, survivor.notice) == (f"{2**24}\n", None)


def test_processes_are_limited_and_files_are_still_saved_at_the_limit(site):
    if site.node:
        with pytest.raises(InvalidRequest, match="podPidsLimit"):
            site.box(resources={"processes": 40})
        return
    box = site.box(resources={"processes": 40})
    box.use("write", file_path="many.py", content=MANY)
    assert 20 < int(box.bash("python3 many.py").text) < 40
    assert box.fork().bash("cat count").text == box.use("read", file_path="count").text


def test_cpu_is_limited(site):
    spin = "import time; end = time.time() + 1\nwhile time.time() < end: pass\nprint(time.process_time())"
    assert float(site.box(resources={"cpus": 0.2}).bash(f"python3 -c '{spin}'").text) < 0.4


@pytest.mark.parametrize(
    "filler",
    [
        "for n in $(seq 60); do head -c 1M /dev/zero > big$n; done",
        "for n in 1 2 3; do exec {fd}> big; rm big; head -c 20M /dev/zero >&$fd; done; sleep 20",
    ],
    ids=["many files", "deleted files"],
)
def test_disk_use_is_limited_and_can_be_freed(site, filler):
    box = site.box(resources={"disk_mb": 32})
    assert "File size limit exceeded" in box.bash("(head -c 40M /dev/zero > one); rm one").text
    stopped = box.bash(filler)
    assert (stopped.is_error, "may use 32 MB" in stopped.text) == (True, True)
    assert not box.bash("rm -f big*; head -c 10M /dev/zero > fits").is_error


def test_a_box_can_look_up_its_own_name(box):
    assert box.bash("python3 -c 'import socket as s; print(s.gethostbyname(s.gethostname()))'").text == "127.0.0.1\n"
