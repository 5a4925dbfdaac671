# Sourced by the other scripts. Installs only what is missing.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools="$root/.tools"
PATH="$PATH:$tools/uv/bin"

fail() { echo "$1" >&2; exit 1; }

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"
    elif command -v sudo >/dev/null; then sudo "$@"
    else fail "This step needs root, and there is no sudo. As root, run: $*"
    fi
}

# Arguments name what is wanted, for systems without apt.
need_apt() {
    command -v apt-get >/dev/null || fail "Install these with your package manager, then run this again: $*"
    [ -n "${apt_is_updated:-}" ] || as_root apt-get -qq update >&2
    apt_is_updated=yes
}

apt_get() {
    need_apt "${@:2}"
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -y --no-install-recommends "$@" >/dev/null
}

# Each argument is PROGRAM=PACKAGE. A sandbox sees only the system's programs, so no others count.
need_programs() {
    local pair missing=()
    for pair in "$@"; do
        PATH=/usr/local/bin:/usr/bin:/bin command -v "${pair%=*}" >/dev/null || missing+=("${pair#*=}")
    done
    [ ${#missing[@]} = 0 ] && return
    echo "Installing ${missing[*]}..." >&2
    apt_get install "${missing[@]}"
}

need_uv() {
    command -v uv >/dev/null && uv --version >/dev/null 2>&1 && return
    echo "Installing uv in $tools..." >&2
    python3 -c 'import ensurepip' 2>/dev/null || apt_get install python3-venv
    python3 -m venv --clear "$tools/uv"
    "$tools/uv/bin/pip" install --quiet uv >&2
    PATH="$tools/uv/bin:$PATH"
}

# Ubuntu 24.04 lets a program make user namespaces only if an AppArmor profile says so.
need_apparmor_profile() {
    local profile=/etc/apparmor.d/wakeful-bwrap
    [ "$(cat /proc/sys/kernel/apparmor_restrict_unprivileged_userns 2>/dev/null)" = 1 ] || return 0
    [ -e "$profile" ] && return
    [ "$(id -u)" != 0 ] && bwrap --unshare-all --ro-bind / / true 2>/dev/null && return
    echo "Letting bubblewrap make user namespaces, in $profile..." >&2
    as_root tee "$profile" >/dev/null <<PROFILE
abi <abi/4.0>,
profile wakeful-bwrap $(command -v bwrap) flags=(unconfined) {
  userns,
}
PROFILE
    as_root apparmor_parser --replace "$profile"
}

# A folder under $tools, and packages. They are not installed, because they would start system services.
unpack() {
    local folder="$tools/$1" deb libraries
    echo "Unpacking ${*:2} in $folder..." >&2
    need_apt "${@:2}"
    rm -rf "$folder" && mkdir -p "$folder"
    (cd "$folder" && apt-get -qq download "${@:2}" 2>/dev/null)
    libraries=$(for deb in "$folder"/*.deb; do dpkg-deb -f "$deb" Depends; done | tr , '\n' | grep '^ *lib')
    apt_get satisfy "$(paste -sd , <<<"$libraries")"
    for deb in "$folder"/*.deb; do dpkg-deb -x "$deb" "$folder"; done
}

# A folder under $tools, and packages from conda-forge.
need_conda() {
    local folder="$tools/$1"
    PATH="$PATH:$folder/bin"
    [ -e "$folder/.complete" ] && return
    echo "Installing ${*:2} from conda-forge in $folder..." >&2
    rm -rf "$folder"
    if command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "${@:2}" >&2
    else
        uv run --quiet --no-project --with py-rattler python -c 'import asyncio, os, sys, rattler
asyncio.run(rattler.install(asyncio.run(rattler.solve(["conda-forge"], sys.argv[2:])), sys.argv[1]))
os._exit(0)' "$folder" "${@:2}"
    fi
    touch "$folder/.complete"
}

# An engine for tests and benchmarks to start, with gVisor, and a small image that comes from no registry.
need_docker() {
    "$tools/docker/usr/sbin/dockerd" --version >/dev/null 2>&1 || unpack docker docker.io containerd runc runsc tini
    [ -e "$tools/base-image.tar" ] && return
    need_programs mmdebstrap=mmdebstrap
    echo "Making a Debian image in $tools..." >&2
    as_root mmdebstrap --quiet --mode=root --variant=apt --format=tar \
        --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
        --include=ca-certificates,curl,git,nodejs,npm,procps,python3,python3-pip,ripgrep \
        bookworm "$tools/base-image.draft" >&2
    mv "$tools/base-image.draft" "$tools/base-image.tar"
}

need_kubernetes() {
    need_conda kubernetes kubernetes-{server,node,client}=1.34 etcd coredns docker-compose
    [ -e /usr/lib/cni/ptp -a -e /usr/sbin/nft -a -e /usr/sbin/iptables -a -e /usr/sbin/ip -a -e /usr/sbin/sysctl ] ||
        apt_get install containernetworking-plugins nftables iptables iproute2 procps
}

# Arguments go to `uv sync`.
set_up() {
    if [ "$(uname)" = Linux ]; then
        need_programs bwrap=bubblewrap python3=python3 rg=ripgrep git=git setpriv=util-linux
        need_apparmor_profile
    fi
    need_uv
    UV_PROJECT_ENVIRONMENT="$root/.venv" uv sync --quiet --locked --inexact --compile-bytecode --project "$root" "$@"
    PATH="$root/.venv/bin:$PATH"
    python -m compileall -q "$root"/{wakeful,wakeful_cli,services}  # Also where Python is told to keep no bytecode.
}
