"""The command line of a `local` box: what it can see of the host, and what it is denied."""

import os
import shutil
from pathlib import Path

from wakeful_sandbox.backends import program
from wakeful_sandbox.hand.results import MEMORY, PACKAGES, READ_ONLY_FOLDERS, SAVED_FOLDERS, SCRATCH

NOBODY = 65534

# Each is kept in the box's folder on the host, under its key.
FOLDERS = dict(zip(("workspace", "home", "tmp", "user", "outputs"), SAVED_FOLDERS, strict=True))
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# The box's own /etc. None of the host's accounts, names or settings are in it.
ETC_FILES = {
    "passwd": f"{program.ETC_LINES['passwd']}nobody:x:{NOBODY}:{NOBODY}::/:/bin/false\n",
    "group": f"{program.ETC_LINES['group']}nogroup:x:{NOBODY}:\n",
    "hosts": program.HOSTS,
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    "gitconfig": program.ETC_LINES["gitconfig"],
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
# What systemd-run needs of our environment, or adds to it.
HOST_VARIABLES = ("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", "INVOCATION_ID")
_PRIVATE_UNDER_USR = ("/usr/etc", "/usr/local/etc", "/usr/local/var", "/usr/local/src", "/usr/src")


def command(
    box: Path, packages: Path | None, data_dir: Path, listener: int, status: int, inner: list[str]
) -> list[str]:
    """Without `packages`, the box has a writable folder of its own for them. `inner` goes before the hand's command."""
    bwrap = shutil.which("bwrap") or "bwrap"
    outer: list[str] = []
    source, packages_source = box, packages or box / "files" / "packages"
    if os.geteuid() == 0:
        # Mapped to root, the box would own the host's device files and read root's files under /usr, even
        # without capabilities. So it runs as nobody, after an outer layer has put its folders within reach.
        outer = [bwrap, "--dev-bind", "/", "/", "--tmpfs", "/tmp", "--bind", str(box), "/tmp/box"]
        outer += ["--bind", str(packages_source), "/tmp/packages", "--ro-bind", bwrap, "/tmp/bwrap", "--chdir", "/"]
        outer += [shutil.which("setpriv") or "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        bwrap, source, packages_source = "/tmp/bwrap", Path("/tmp/box"), Path("/tmp/packages")
    user, memory_folder = str(program.USER_ID), ("--size", str(program.MEMORY_FOLDER_BYTES), "--tmpfs")
    arguments = [
        *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--new-session"),
        *("--uid", user, "--gid", user, "--hostname", "sandbox"),
        *("--as-pid-1", "--json-status-fd", str(status), "--setenv", "PATH", PATH),
        *(word for name in HOST_VARIABLES for word in ("--unsetenv", name)),
        *_system_mounts(data_dir),
        *(word for name in ETC_FILES for word in ("--ro-bind", f"{source}/etc/{name}", f"/etc/{name}")),
        *(word for name, inside in FOLDERS.items() for word in ("--bind", f"{source}/files/{name}", inside)),
        *(word for inside in READ_ONLY_FOLDERS for word in ("--ro-bind", f"{source}/mounts{inside}", inside)),
        *("--ro-bind" if packages else "--bind", str(packages_source), PACKAGES),
        *("--proc", "/proc", "--dev", "/dev", "--symlink", "/tmp", "/var/tmp"),
        *(*memory_folder, "/dev/shm", *memory_folder, SCRATCH, *memory_folder, MEMORY),
        *("--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/"),
    ]
    return [*outer, bwrap, *arguments, *inner, *program.COMMAND, str(listener), box.name]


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
