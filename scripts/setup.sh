# What scripts/run and scripts/test need from a bare machine. Source it from the project's root.

TOOLS="$PWD/.tools"
PATH="$TOOLS/conda/bin:$PATH:/usr/sbin"
unset PYTHONDONTWRITEBYTECODE # Or each of the many processes would compile Onebeat again.

fail() {
    echo "$*" >&2
    exit 1
}

has() {
    # Debian keeps PostgreSQL's programs off PATH.
    command -v "$1" >/dev/null || compgen -G "/usr/lib/postgresql/*/bin/$1" >/dev/null
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Onebeat starts its own servers, so the package's service is neither started nor enabled.
from_apt() (
    has apt-get || return
    policy=/usr/sbin/policy-rc.d
    if [ ! -e $policy ] && [ ! -L $policy ]; then
        printf '#!/bin/sh\nexit 101\n' | as_root tee $policy >/dev/null || return
        trap 'as_root rm -f $policy' EXIT
        as_root chmod +x $policy
    fi
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends "$1" >/dev/null || return
    as_root systemctl disable "$1" 2>/dev/null || true
)

from_conda() {
    local conda verb=create
    conda=$(command -v micromamba || command -v mamba || command -v conda) || return
    [ -d "$TOOLS/conda/conda-meta" ] && verb=install
    "$conda" $verb --yes --quiet --prefix "$TOOLS/conda" --override-channels -c conda-forge "$1"
}

# need PROGRAM DEBIAN_PACKAGE [CONDA_FORGE_PACKAGE]
need() {
    has "$1" && return
    echo "Installing $1" >&2
    # conda-forge needs no sudo. Root takes Debian's, which PostgreSQL's own user can reach.
    if [ -n "${3:-}" ] && ! { [ "$(id -u)" = 0 ] && has apt-get; }; then
        from_conda "$3" || from_apt "$2" || true
    else
        from_apt "$2" || { [ -n "${3:-}" ] && from_conda "$3"; } || true
    fi
    has "$1" || fail "Could not install $1. Put it on PATH, or install micromamba, and try again."
}

find_python() {
    local python
    for python in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$python"
            return
        fi
    done
    fail "Onebeat needs Python 3.11 or later. Put it on PATH, or name it in PYTHON."
}

# use_venv FOLDER: makes it if need be, and puts its programs first on PATH.
use_venv() {
    if [ ! -x "$1/bin/pip" ]; then
        local python
        python=$(find_python)
        "$python" -c 'import ensurepip' 2>/dev/null || from_apt python3-venv
        "$python" -m venv "$1"
    fi
    VENV="$(cd "$1" && pwd)"
    PATH="$VENV/bin:$PATH"
}

# install_project EXTRA [PINS [PACKAGE...]]: does nothing until the dependencies or the pins change.
install_project() {
    local stamp="$VENV/.installed-$1" pins="${2:-constraints.txt}" wanted
    wanted=$(cat pyproject.toml "$pins" | cksum)
    [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] && return
    echo "Installing onebeat[$1] into $VENV" >&2
    pip install --quiet --disable-pip-version-check -c "$pins" -e ".[$1]" "${@:3}"
    echo "$wanted" >"$stamp"
}
