"""Limits for `local` boxes, by whichever means this system gives us."""

import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

from wakeful_sandbox.backends import Limits

_PERIOD_MICROSECONDS = 100_000
_MOUNTS = Path("/sys/fs/cgroup")


class Limiter:
    """The least that any system can do: a limit on processes, which Linux counts per user namespace."""

    limits_cpu_and_memory = False

    def commands(self, box: Path, limits: Limits) -> tuple[list[str], list[str]]:
        """What to put before bubblewrap's command, and before the hand's."""
        return [], ["prlimit", f"--nproc={limits.processes}"]

    def ran_out_of_memory(self, box: Path) -> bool:
        return False

    def clean_up(self, box: Path) -> None:
        """Once the box's processes have ended."""


class Systemd(Limiter):
    """A scope for each box, which is how a user gets a version 2 cgroup."""

    limits_cpu_and_memory = True

    def commands(self, box: Path, limits: Limits) -> tuple[list[str], list[str]]:
        properties = {
            "CPUQuota": f"{round(limits.cpus * 100)}%",
            "MemoryMax": f"{limits.memory_mb}M",
            "MemorySwapMax": 0,
            "TasksMax": limits.processes,
            "OOMPolicy": "continue",  # Only the largest process dies, and not the whole box.
        }
        outer = [shutil.which("systemd-run") or "systemd-run", "--scope", "--quiet", "--collect"]
        outer += ["--user"] * bool(os.geteuid()) + [f"--property={name}={value}" for name, value in properties.items()]
        return outer, []


class Version1(Limiter):
    """Groups below our own, so that whatever limits us also limits the boxes."""

    limits_cpu_and_memory = True

    def commands(self, box: Path, limits: Limits) -> tuple[list[str], list[str]]:
        memory = limits.memory_mb * 2**20
        settings = {
            "cpu": {"cfs_period_us": _PERIOD_MICROSECONDS, "cfs_quota_us": round(limits.cpus * _PERIOD_MICROSECONDS)},
            "memory": {"limit_in_bytes": memory, "swappiness": 0},
            "pids": {"max": limits.processes},
        }
        groups = {controller: _own_group(controller) / f"wakeful-{box.name}" for controller in settings}
        (box / "cgroups").write_text("\n".join(map(str, groups.values())))  # Our successor may be in another.
        for controller, group in groups.items():
            group.mkdir()
            for name, value in settings[controller].items():
                (group / f"{controller}.{name}").write_text(str(value))
        # A thread that moves itself does not wait for the whole system, as moving a process would.
        join = 'for tasks in "$1" "$2" "$3"; do echo 0 > "$tasks" || exit; done; shift 3; exec "$@"'
        return ["/bin/sh", "-c", join, "sh", *(str(group / "tasks") for group in groups.values())], []

    def ran_out_of_memory(self, box: Path) -> bool:
        counts = (file.read_text() for group in _groups_of(box) for file in group.glob("memory.oom_control"))
        return any(re.search(r"^oom_kill [1-9]", text, re.MULTILINE) for text in counts)

    def clean_up(self, box: Path) -> None:
        for group in _groups_of(box):
            for _ in range(500):  # bubblewrap's own processes leave a moment after the box's.
                with suppress(OSError):
                    group.rmdir()
                if not group.exists():
                    break
                time.sleep(0.002)


def candidates() -> list[Limiter]:
    """Best first. Only starting a box shows whether one works."""
    found: list[Limiter] = []
    with suppress(StopIteration, OSError):
        if all(os.access(_own_group(controller), os.W_OK) for controller in ("cpu", "memory", "pids")):
            found.append(Version1())
    user = os.geteuid()
    manager = _MOUNTS / (f"user.slice/user-{user}.slice/user@{user}.service" if user else "system.slice")
    with suppress(OSError):  # systemd accepts limits that it has not been given the controllers for.
        if {"cpu", "memory", "pids"} <= set((manager / "cgroup.controllers").read_text().split()):
            found.append(Systemd())
    return [*found, Limiter()]


def _own_group(controller: str) -> Path:
    entries = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return _MOUNTS / controller / next(path for _, names, path in entries if controller in names.split(",")).lstrip("/")


def _groups_of(box: Path) -> list[Path]:
    with suppress(FileNotFoundError):
        return [Path(line) for line in (box / "cgroups").read_text().splitlines()]
    return []
