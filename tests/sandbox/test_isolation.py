import os
import re
from pathlib import Path

from tests.sandbox.conftest import Box
from wakeful_sandbox.backends import bubblewrap


def test_a_box_has_no_capabilities_and_cannot_gain_any(box):
    status = dict(line.split(":\t", 1) for line in box.bash("cat /proc/self/status").text.splitlines())
    assert {status[f"Cap{kind}"] for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb")} == {"0" * 16}
    assert status["NoNewPrivs"] == "1"
    assert box.bash("unshare --user true").is_error


def test_a_box_is_never_root_on_the_host(box, wakeful):
    box.bash(f"touch {box.session_id}")
    (made,) = wakeful.data_dir.glob(f"boxes/*/*/files/workspace/{box.session_id}")
    assert made.stat().st_uid == (os.geteuid() or bubblewrap.NOBODY)


def test_a_box_cannot_reach_wakefuls_port_on_the_hosts_loopback(box, wakeful):
    port = wakeful.url.rpartition(":")[2]
    assert "Connection refused" in box.bash(f"echo > /dev/tcp/127.0.0.1/{port}").text
    assert box.bash("tail -n +3 /proc/net/dev | cut -d: -f1").text.split() == ["lo"]


def test_a_box_sees_nothing_private_of_the_host(box, wakeful):
    private = [Path.home(), wakeful.data_dir, Path(__file__), "/etc/shadow", "/etc/ssh", "/etc/machine-id", "/var/lib"]
    assert box.bash(f"for path in {' '.join(map(str, private))}; do [ -e $path ] && echo $path; done; :").text == ""
    assert box.bash("find /usr/etc /usr/local/etc -type f 2>/dev/null; :").text == ""
    assert box.bash("cut -d: -f1 /etc/passwd").text == "agent\nnobody\n"
    names = set(box.bash("env | cut -d= -f1").text.split())
    for_the_proxy = {
        name for name in names if re.search("proxy|CERT|_CA[_IF]|APT_CONFIG|NODE_OPTIONS", name, re.IGNORECASE)
    }
    assert names - for_the_proxy == {
        "PATH",
        "HOME",
        "USER",
        "SHELL",
        "LANG",
        "TERM",
        "PAGER",
        "PWD",
        "SHLVL",
        "_",
        "WAKEFUL_CALL_ID",
    }


def test_a_data_folder_under_usr_is_covered(tmp_path):
    command = " ".join(bubblewrap.command(tmp_path, Path("/usr/share"), 3, 4))
    assert command.index("--ro-bind /usr /usr") < command.index("--tmpfs /usr/share")


def test_only_the_saved_folders_are_writable(box):
    folders = "/ /usr /etc /dev /opt/wakeful/hand /workspace ~ /tmp /mnt/user /mnt/session/outputs"
    writable = box.bash(f"for folder in {folders}; do touch $folder/probe 2>/dev/null && echo $folder; done").text
    assert writable.split() == list(bubblewrap.SAVED_FOLDERS.values())


def test_sessions_share_nothing(box, wakeful):
    box.bash("touch mine /tmp/mine ~/mine /dev/shm/mine; sleep 600 &")
    assert Box(wakeful).bash("find /workspace /tmp ~ /dev/shm -name mine; cat /proc/*/comm | grep sleep; :").text == ""


def test_commands_can_neither_kill_the_hand_nor_take_its_socket(box):
    box.bash("kill -9 1; kill -INT 1; kill -STOP 1; kill -9 -1")
    assert "Permission denied" in box.bash("ls /proc/1/fd").text
    assert "socket" not in box.bash("ls -l /proc/$$/fd").text
