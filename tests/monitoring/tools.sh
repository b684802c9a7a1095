# shellcheck shell=bash
# Functions that install the programs of the monitoring tests. Source this after deploy/setup.sh.

# Debian's packages are unpacked into .tools, since installing them would start their services.
unpack_debian() {
  local folder=$PWD/.tools/debian package
  command -v apt-get >/dev/null || fail "the tests need $* on PATH"
  note "unpacking $* into .tools"
  mkdir -p "$folder" .tools/bin
  download() { (cd "$folder" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$@"); }
  # The lists may be missing or old, and installing nothing refreshes them.
  download "$@" 2>/dev/null || { apt_install && download "$@"; }
  for package in "$folder"/*.deb; do
    dpkg-deb -x "$package" "$folder"
    rm "$package"
  done
  ln -sf "$folder"/usr/bin/* .tools/bin/
}

need_prometheus() {
  local missing=()
  command -v prometheus >/dev/null || missing+=(prometheus)
  command -v amtool >/dev/null || missing+=(prometheus-alertmanager)
  [ ${#missing[@]} = 0 ] || unpack_debian "${missing[@]}"
  command -v promtool >/dev/null || unpack_debian promtool # a package of its own from Debian 13
}

# Debian's Alertmanager won't start unless its two templates are at this fixed path.
need_alertmanager_templates() {
  local path=/usr/share/prometheus/alertmanager as_root=()
  [ -d .tools/debian$path ] && [ ! -e $path/default.tmpl ] || return 0
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  note "copying Alertmanager's templates to $path"
  "${as_root[@]}" install -D -m 644 -t $path .tools/debian$path/*.tmpl
}

# Checking a Compose file needs no Docker engine.
need_compose() {
  if command -v docker-compose >/dev/null || docker compose version >/dev/null 2>&1; then return; fi
  if command -v micromamba >/dev/null; then
    note "installing docker-compose from conda-forge into .tools"
    if micromamba create -q -y -p "$PWD/.tools/compose" --override-channels -c conda-forge \
      --no-deps docker-compose >/dev/null; then
      ln -sf "$(find "$PWD/.tools/compose" -type f -name docker-compose)" .tools/bin/
      return
    fi
  fi
  apt_install docker-compose
}

need_grafana_types() {
  local folder=tests/monitoring/schema
  cmp -s $folder/package-lock.json $folder/node_modules/.installed && return
  note "installing Grafana's types from npm"
  npm ci --prefix $folder --silent --ignore-scripts --no-audit --no-fund
  cp $folder/package-lock.json $folder/node_modules/.installed
}

mkdir -p .tools/bin
