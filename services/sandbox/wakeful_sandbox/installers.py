"""The scripts that prepare a recipe. Whatever a user wrote is quoted, and so stays one argument."""

import shlex

from wakeful.contracts.hands import Recipe
from wakeful.hosts import PACKAGE_MANAGERS
from wakeful_sandbox.backends.program import USER_ID
from wakeful_sandbox.hand.results import PACKAGES, SAVED_FOLDERS, SCRATCH
from wakeful_sandbox.hand.shell_hand import CACHES

PROGRAMS = {"cargo": "cargo", "gem": "gem", "go": "go", "npm": "npm", "pip": "pip3"}

# What apt installs when the image lacks one of those. pip and npm are expected, since this step needs root.
# Debian 12's `cargo` cannot read a sparse index, and would fetch one from GitHub. Its `cargo-web` is current.
_TOOLCHAINS = {
    "cargo": "$(apt-cache show cargo-web >/dev/null 2>&1 && echo cargo-web || echo cargo)",
    "gem": "ruby ruby-dev",
    "go": "golang-go",
}
_TOOLCHAIN_HINTS = {"cargo": "cargo-web", "gem": "ruby-dev", "go": "golang-go"}
_APT_INSTALL = "DEBIAN_FRONTEND=noninteractive HOME=/root apt-get install --yes --no-install-recommends --"
_APT_HOSTS = r"https?://((deb|security)\.debian\.org|(archive|security|ports)\.ubuntu\.com)"

_IN_VENV = "python3 -c 'import sys; sys.exit(sys.prefix == sys.base_prefix)'"
_OPEN_VENV = f"""\
if {_IN_VENV}; then
find "$(python3 -c 'import sys; print(sys.prefix)')/" -type d -exec chown {USER_ID}:{USER_ID} {{}} +
fi"""

# Through a .pth file, so that virtual environments stay apart and the agent's own installs come first.
# An image's own virtual environment would not read that file, so there they go into the environment.
_PIP = f"""\
set -- --no-warn-script-location --disable-pip-version-check -- {{}}
if {_IN_VENV}; then python3 -m pip install "$@"; else
PYTHONUSERBASE={PACKAGES} python3 -m pip install --user "$@"
own=$(python3 -c 'import site; print(site.getusersitepackages())')
mkdir -p "$own"
echo "import site; site.addsitedir('{PACKAGES}${{{{own#$HOME/.local}}}}')" > "$own/wakeful-packages.pth"
fi\
"""
_INSTALL = {
    "cargo": f"cargo install --root {PACKAGES} -- {{}}",
    "gem": f"gem install --no-document --install-dir {PACKAGES}/gems --bindir {PACKAGES}/bin {{}}",
    "go": f'for each in {{}}; do GOPATH=/tmp/.go GOBIN={PACKAGES}/bin go install -modcacherw "$each"; done\n'
    "rm -rf /tmp/.go",
    "npm": f"npm install --global --prefix {PACKAGES} --no-fund --no-audit --no-update-notifier -- {{}}",
    "pip": _PIP,
}


def as_root(recipe: Recipe, mirrors: dict[str, str]) -> str:
    """Empty if the recipe needs no root."""
    toolchains = {PROGRAMS[manager]: names for manager, names in _TOOLCHAINS.items() if manager in recipe.packages}
    if not toolchains and not recipe.packages.keys() & {"apt", "pip"}:
        return ""
    lines = [_OPEN_VENV] if "pip" in recipe.packages else []
    if "apt" not in recipe.packages:
        lines.append(" && ".join([*(f"command -v {program} >/dev/null" for program in toolchains), "exit 0"]))
    lines.append("chmod 1777 /tmp")  # apt checks signatures as a user of its own, and packages run scripts as theirs.
    lines.append(with_apt(recipe.packages.get("apt", []), mirrors))
    lines += [f"command -v {program} >/dev/null || {_APT_INSTALL} {names}" for program, names in toolchains.items()]
    lines.append("apt-get clean")
    return _script(lines, finally_=f"chown -R {USER_ID}:{USER_ID} {shlex.join(SAVED_FOLDERS)}")


def with_apt(packages: list[str], mirrors: dict[str, str]) -> str:
    lines = []
    if mirror := mirrors.get("apt"):
        pattern = shlex.quote(f"s#{_APT_HOSTS}#{_for_sed(mirror)}#")
        lines.append(f"find /etc/apt -name '*.list' -o -name '*.sources' | xargs -r sed -i -E {pattern}")
    lines.append("apt-get update --error-on=any")
    if packages:
        lines.append(f"{_APT_INSTALL} {shlex.join(packages)}")
    return "\n".join(lines)


def check_of_image(recipe: Recipe) -> str:
    """In place of `as_root`, for a backend that has no root: it fails unless the image has all that would install."""
    checks = [f"command -v {PROGRAMS[manager]} >/dev/null" for manager in _TOOLCHAINS if manager in recipe.packages]
    if apt := recipe.packages.get("apt"):
        checks.append(f"plan=$(apt-get --simulate --no-upgrade install -- {shlex.join(apt)} 2>&1)")
        checks.append('! grep -q "^Inst " <<< "$plan"')
    wanted = [*(apt or ()), *(_TOOLCHAIN_HINTS[manager] for manager in _TOOLCHAINS if manager in recipe.packages)]
    base = ["--base", recipe.image] if recipe.image else []
    command = shlex.join(["wakeful", "build-image", "--push", *base, "REGISTRY/NAME:TAG", *wanted])
    advice = (
        "The image lacks system packages, and a pod has no root to install them. "
        f"Build one that has them, and name it as the environment's `wakeful.image`:\n{command}"
    )
    return f"({' && '.join(checks)} || {{ printf '%s\\n' {shlex.quote(advice)}; exit 1; }})" if checks else ""


def as_agent(recipe: Recipe) -> str:
    lines = []
    for manager in (each for each in PACKAGE_MANAGERS if each in recipe.packages and each in _INSTALL):
        names = recipe.packages[manager]
        if manager == "go":
            names = [name if "@" in name else f"{name}@latest" for name in names]
        lines.append(_INSTALL[manager].format(shlex.join(names)))
    if recipe.setup:
        file = f"{SCRATCH}/setup"
        lines.append(f"printf %s {shlex.quote(recipe.setup)} > {file}; chmod +x {file}")
        lines.append(file if recipe.setup.startswith("#!") else f"bash -e {file}")
    return _script(lines, finally_=f"rm -rf {shlex.join(CACHES)}")


def _script(lines: list[str], finally_: str) -> str:
    """In a subshell, which stops at the first failure. With one stream, the output stays in order."""
    return "(\nset -e\ntrap {} EXIT\n{}\n) 2>&1".format(shlex.quote(finally_), "\n".join(lines))


def _for_sed(url: str) -> str:
    return url.rstrip("/").replace("&", r"\&").replace("#", "%23")
