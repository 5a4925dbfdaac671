"""The command line of a `local` box: what it can see of the host, and what it is denied."""

import os
import shutil
from pathlib import Path

USER_ID = 1000
NOBODY = 65534
HOME = "/home/agent"
HAND_PARENT = "/opt/wakeful"

# Each is kept in the box's folder on the host, under its key.
SAVED_FOLDERS = {
    "workspace": "/workspace",
    "home": HOME,
    "tmp": "/tmp",
    "user": "/mnt/user",
    "outputs": "/mnt/session/outputs",
}

# The box's own /etc. None of the host's accounts, names or settings are in it.
ETC_FILES = {
    "passwd": f"agent:x:{USER_ID}:{USER_ID}::{HOME}:/bin/bash\nnobody:x:{NOBODY}:{NOBODY}::/:/bin/false\n",
    "group": f"agent:x:{USER_ID}:\nnogroup:x:{NOBODY}:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    "gitconfig": "[user]\nname = Agent\nemail = agent@localhost\n[init]\ndefaultBranch = main\n",
}

# Listed one by one: the rest of /etc, and /usr/local/etc, hold passwords and tokens.
_PUBLIC_ETC = (
    "alternatives",
    "fonts",
    "groff",
    "java-*-openjdk",
    "ld.so.cache",
    "maven/logging",
    "maven/m2.conf",
    "mime.types",
    "os-release",
    "protocols",
    "services",
    "ssl/certs",
)
_PRIVATE_UNDER_USR = ("/usr/etc", "/usr/local/etc", "/usr/local/var", "/usr/local/src", "/usr/src")

_ENVIRONMENT = {
    "PATH": f"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:{HOME}/.local/bin",
    "HOME": HOME,
    "USER": "agent",
    "SHELL": "/bin/bash",
    "LANG": "C.UTF-8",
    "TERM": "dumb",
    "PAGER": "cat",
}
_MEMORY_FOLDER_BYTES = 256 * 2**20


def command(box: Path, data_dir: Path, listener: int, info: int) -> list[str]:
    bwrap = shutil.which("bwrap") or "bwrap"
    outer: list[str] = []
    source = box
    if os.geteuid() == 0:
        # Mapped to root, the box would own the host's device files and read root's files under /usr, even
        # without capabilities. So it runs as nobody, after an outer layer has put its folder within reach.
        source = Path("/tmp/box")
        outer = [bwrap, "--dev-bind", "/", "/", "--tmpfs", "/tmp", "--bind", str(box), str(source)]
        outer += ["--ro-bind", bwrap, "/tmp/bwrap", "--chdir", "/", shutil.which("setpriv") or "setpriv"]
        outer += [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        bwrap = "/tmp/bwrap"
    arguments = [
        *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--new-session"),
        *("--uid", str(USER_ID), "--gid", str(USER_ID), "--hostname", "sandbox"),
        *("--as-pid-1", "--info-fd", str(info), "--clearenv"),
        *(word for name, value in _ENVIRONMENT.items() for word in ("--setenv", name, value)),
        *_system_mounts(data_dir),
        *(word for name in ETC_FILES for word in ("--ro-bind", f"{source}/etc/{name}", f"/etc/{name}")),
        *(word for name, inside in SAVED_FOLDERS.items() for word in ("--bind", f"{source}/files/{name}", inside)),
        *("--ro-bind", f"{source}/program", HAND_PARENT),
        *("--proc", "/proc", "--dev", "/dev", "--symlink", "/tmp", "/var/tmp"),
        *("--size", str(_MEMORY_FOLDER_BYTES), "--tmpfs", "/dev/shm"),
        *("--size", str(_MEMORY_FOLDER_BYTES), "--tmpfs", "/run/wakeful"),
        *("--remount-ro", "/dev", "--remount-ro", "/", "--chdir", HAND_PARENT),
    ]
    # Without site packages, so that nothing the agent installs runs in a later hand.
    hand = ["python3", "-EsSB", "-m", "hand", str(listener), box.name]
    return [*outer, bwrap, *arguments, *hand]


def _system_mounts(data_dir: Path) -> list[str]:
    mounts = ["--ro-bind", "/usr", "/usr"]
    for folder in map(Path, ("/bin", "/sbin", "/lib", "/lib32", "/lib64")):
        if folder.is_symlink():
            mounts += ["--symlink", os.readlink(folder), str(folder)]
        elif folder.exists():
            mounts += ["--ro-bind", str(folder), str(folder)]
    for pattern in _PUBLIC_ETC:
        mounts += [word for path in Path("/etc").glob(pattern) for word in ("--ro-bind-try", str(path), str(path))]
    hidden: list[Path] = []
    for private in sorted(Path(path).resolve() for path in (*_PRIVATE_UNDER_USR, data_dir, Path.home())):
        covered = any(private.is_relative_to(parent) for parent in hidden)
        if Path("/usr") in private.parents and private.is_dir() and not covered:
            hidden.append(private)
            mounts += ["--tmpfs", str(private), "--remount-ro", str(private)]
    return mounts
