# shellcheck shell=bash
# What deploy/quickstart and tests/run share. Source it from the root of the checkout.

export PATH="$PWD/.venv/bin:$PWD/.tools/bin:$PATH"

note() { printf '==> %s\n' "$*" >&2; }
fail() { printf 'error: %s\n' "$*" >&2; exit 1; }

apt_install() {
  local as_root=()
  command -v apt-get >/dev/null || fail "this needs $*; install it, then run this again"
  if [ "$(id -u)" != 0 ]; then
    command -v sudo >/dev/null || fail "this needs $*; ask an admin, or get it from conda-forge"
    as_root=(sudo)
  fi
  note "installing $* with apt"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# need PROGRAM:DEBIAN_PACKAGE...
need() {
  local pair missing=()
  for pair in "$@"; do
    command -v "${pair%%:*}" >/dev/null || missing+=("${pair#*:}")
  done
  [ ${#missing[@]} = 0 ] || apt_install "${missing[@]}"
}

# conda-forge comes first: it needs no root, and starts no system service.
# need_server CONDA_PACKAGE DEBIAN_PACKAGE PROGRAM...
need_server() {
  local conda package=$1 debian=$2 program
  shift 2
  PATH=$PATH:/usr/sbin command -v "$1" >/dev/null && return
  for conda in micromamba mamba conda; do
    command -v $conda >/dev/null || continue
    note "installing $package from conda-forge into .tools"
    if $conda create -q -y -p "$PWD/.tools/$package" --override-channels -c conda-forge "$package" >/dev/null; then
      mkdir -p .tools/bin
      for program in "$@"; do ln -sf "../$package/bin/$program" .tools/bin/; done
      return
    fi
  done
  apt_install "$debian"
}

need_redis() { need_server redis-server redis-server redis-server redis-cli; }

need_sshd() {
  need_server openssh openssh-server sshd
  need ssh:openssh-client
  # Run by root, sshd drops its privileges to this account.
  [ "$(id -u)" != 0 ] || getent passwd sshd >/dev/null ||
    useradd --system --no-create-home --shell /usr/sbin/nologin sshd
}

need_venv() {
  .venv/bin/python -m pip --version >/dev/null 2>&1 && return
  # The system's Python comes first: it starts commands a sixth sooner than one that pyenv built.
  local python=/usr/bin/python3 is_recent='import sys; sys.exit(sys.version_info < (3, 10))'
  if ! $python -c "import ensurepip; $is_recent" 2>/dev/null; then
    python=python3
    need python3:python3
    python3 -c "$is_recent" ||
      fail "admit needs Python 3.10 or later, and python3 is $(python3 -V); put a newer one on PATH"
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
  fi
  note "making a virtual environment in .venv"
  $python -m venv --clear .venv
}

# pip_install NAME PIP_ARGUMENT...: skipped while the dependencies are as they were last time.
pip_install() {
  local stamp=".venv/installed-$1" state
  shift
  state=$(cat pyproject.toml requirements-dev.lock | cksum)
  [ "$(cat "$stamp" 2>/dev/null)" = "$state" ] && return
  note "pip install $*"
  .venv/bin/python -m pip install -q --disable-pip-version-check "$@"
  echo "$state" >"$stamp"
}
