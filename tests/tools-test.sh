#!/usr/bin/env bash
# Tests tools.sh against a mirror and a conda client that are made here. Nothing leaves the machine.
set -euo pipefail

tools=$(cd "$(dirname "$0")" && pwd)/tools.sh
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT

# ---------------------------------------------------------------- fixtures

script() { # FILE BODY
  mkdir -p "${1%/*}"
  printf '#!/bin/sh\n%s\n' "$2" >"$1"
  chmod +x "$1"
}

digest() { sha256sum <"$1" | cut -d' ' -f1; }

# Laid out as the projects lay out their releases. Each program prints where it came from.
make_mirror() { # FOLDER
  local arch version program file name
  mkdir -p "$1"/{kubernetes,helm}
  echo v1.31.9 >"$1/kubernetes/stable-1.31.txt"
  for arch in amd64 arm64; do
    for version in v1.34.3 v1.31.9; do
      for program in kube-apiserver kube-scheduler kubectl; do
        file=$1/kubernetes/$version/bin/linux/$arch/$program
        script "$file" "echo mirror $program $version $arch"
        chmod -x "$file"
        printf %s "$(digest "$file")" >"$file.sha256"
      done
    done
    for version in v3.4.16 v3.5.21; do
      name=etcd-$version-linux-$arch
      script "$root/pack/$name/etcd" "echo mirror etcd $version $arch"
      mkdir -p "$1/etcd/$version"
      tar -C "$root/pack" -czf "$1/etcd/$version/$name.tar.gz" "$name"
      (cd "$1/etcd/$version" && sha256sum "$name.tar.gz" >>SHA256SUMS)
    done
    name=helm-v4.2.0-linux-$arch.tar.gz
    script "$root/pack/linux-$arch/helm" "echo mirror helm v4.2.0 $arch"
    tar -C "$root/pack" -czf "$1/helm/$name" "linux-$arch"
    (cd "$1/helm" && sha256sum "$name" >"$name.sha256sum")
  done
}

# The only commands that tools.sh sees, so that what this machine has installed plays no part.
mkdir "$root/system"
for command in awk bash cat chmod curl find gzip ln mkdir mktemp mv rm sha256sum sort tail tar timeout; do
  ln -s "$(type -P "$command")" "$root/system/" || { echo "tools-test: needs $command" >&2; exit 1; }
done
make_mirror "$root/mirror"

machine() { script "$dir/bin/uname" "[ \"\$1\" = -m ] && echo $1 || echo Linux"; }

conda_client() { # NAME: installs programs that print the package they were asked for
  # shellcheck disable=SC2016 # the client expands these
  script "$dir/bin/$1" '
    while [ $# -gt 1 ]; do [ "$1" = --prefix ] && prefix=$2; shift; done
    mkdir -p "$prefix/bin"
    for p in etcd kube-apiserver kube-scheduler kubectl helm; do
      printf "#!/bin/sh\necho conda $1\n" >"$prefix/bin/$p"; chmod +x "$prefix/bin/$p"
    done'
}

# ---------------------------------------------------------------- checks

fail() { echo "$*"; cat "$dir/stderr"; exit 1; }

run() { # [NAME=VALUE...] PROGRAM...: sets $out
  local settings=()
  while [[ ${1:-} == *=* ]]; do settings+=("$1"); shift; done
  out=$(timeout 60 env -i PATH="$dir/bin:$root/system" XDG_CACHE_HOME="$dir/my cache" \
    KUBERNETES_MIRROR="file://$dir/mirror/kubernetes" ETCD_MIRROR="file://$dir/mirror/etcd" \
    HELM_MIRROR="file://$dir/mirror/helm" "${settings[@]}" "$root/system/bash" "$tools" "$@" 2>"$dir/stderr")
}

succeeds() { run "$@" || fail "tools.sh $* failed"; }

refuses() { # MESSAGE ARGUMENT...
  if run "${@:2}"; then fail "tools.sh ${*:2} succeeded"; fi
  [[ -z $out ]] || fail "a failed run printed '$out'"
  grep -qF -- "$1" "$dir/stderr" || fail "no '$1' in:"
}

gives() { # PROGRAM OUTPUT
  local said
  said=$(PATH=$out "$1") || fail "$1 does not run from $out"
  [[ $said == "$2" ]] || fail "$1 said '$said', not '$2'"
}

# ---------------------------------------------------------------- cases

test_downloads_every_program() {
  succeeds etcd kube-apiserver kube-scheduler kubectl helm
  gives etcd "mirror etcd v3.4.16 amd64"
  gives kube-apiserver "mirror kube-apiserver v1.34.3 amd64"
  gives kube-scheduler "mirror kube-scheduler v1.34.3 amd64"
  gives kubectl "mirror kubectl v1.34.3 amd64"
  gives helm "mirror helm v4.2.0 amd64"
}

test_downloads_for_arm64() {
  machine aarch64
  succeeds etcd kubectl helm
  gives etcd "mirror etcd v3.5.21 arm64"
  gives kubectl "mirror kubectl v1.34.3 arm64"
  gives helm "mirror helm v4.2.0 arm64"
}

test_a_second_run_needs_no_mirror() {
  succeeds etcd kubectl
  rm -r "$dir/mirror"
  succeeds kubectl
  gives kubectl "mirror kubectl v1.34.3 amd64"
}

test_a_wrong_checksum_is_refused_and_nothing_is_kept() {
  local pair file
  for pair in kubectl:kubernetes/v1.34.3/bin/linux/amd64/kubectl \
    etcd:etcd/v3.4.16/etcd-v3.4.16-linux-amd64.tar.gz helm:helm/helm-v4.2.0-linux-amd64.tar.gz; do
    file=${pair#*:}
    echo >>"$dir/mirror/$file"
    refuses "checksum mismatch for file://$dir/mirror/$file: expected $(digest "$root/mirror/$file"), got $(digest "$dir/mirror/$file")" "${pair%%:*}"
  done
  [[ -z $(find "$dir/my cache" -type f) ]] || fail "files were left in the cache"
}

test_a_missing_checksum_is_refused() {
  sed -i /amd64/d "$dir/mirror/etcd/v3.4.16/SHA256SUMS"
  refuses "has no SHA-256 checksum for etcd-v3.4.16-linux-amd64.tar.gz" etcd
  rm "$dir/mirror/kubernetes/v1.34.3/bin/linux/amd64/kubectl.sha256"
  refuses "cannot download file://$dir/mirror/kubernetes/v1.34.3/bin/linux/amd64/kubectl.sha256" kubectl
}

test_a_killed_download_does_not_spoil_the_cache() {
  script "$dir/bin/curl" "$root/system/curl \"\$@\"; case \"\$*\" in */kubectl) kill -KILL \$PPID ;; esac"
  if run kubectl; then fail "the run was not killed"; fi
  [[ -n $(find "$dir/my cache" -name download) ]] || fail "the run was killed before its download"
  rm "$dir/bin/curl"
  succeeds kubectl
  gives kubectl "mirror kubectl v1.34.3 amd64"
}

test_runs_may_race() {
  local pids=() pid
  for _ in 1 2 3 4; do
    (succeeds etcd helm && gives helm "mirror helm v4.2.0 amd64") &
    pids+=($!)
  done
  for pid in "${pids[@]}"; do wait "$pid"; done
}

test_path_comes_first_then_kubebuilder_assets() {
  conda_client micromamba
  script "$dir/bin/etcd" "echo path"
  script "$dir/assets/etcd" "echo assets"
  script "$dir/assets/kubectl" "echo assets"
  succeeds KUBEBUILDER_ASSETS="$dir/assets" kubectl etcd
  gives etcd path
  gives kubectl assets
}

test_an_asked_version_passes_over_others() {
  script "$dir/bin/kube-apiserver" "echo Kubernetes v1.34.3"
  script "$dir/bin/kube-scheduler" "echo Kubernetes v1.310.0"
  script "$dir/bin/kubectl" "echo Client Version: v1.31.2"
  succeeds KUBERNETES_VERSION=1.31 kubectl kube-apiserver kube-scheduler
  gives kubectl "Client Version: v1.31.2"
  gives kube-apiserver "mirror kube-apiserver v1.31.9 amd64"
  gives kube-scheduler "mirror kube-scheduler v1.31.9 amd64"
  succeeds KUBERNETES_VERSION=v1.31.9 kubectl
  gives kubectl "mirror kubectl v1.31.9 amd64"
}

test_any_conda_client_comes_before_a_download() {
  local client
  for client in micromamba mamba conda; do
    conda_client "$client"
    succeeds etcd kube-scheduler kubectl helm
    gives etcd "conda etcd=3.4.16"
    gives kube-scheduler "conda kubernetes-server=1.34.3"
    gives kubectl "conda kubernetes-client=1.34.3"
    gives helm "conda kubernetes-helm=4.2.0"
    rm -r "${dir:?}/bin/$client" "$dir/my cache"
  done
}

test_a_failed_conda_install_falls_back_to_a_download() {
  script "$dir/bin/conda" "echo nothing provides it; exit 1"
  succeeds helm
  gives helm "mirror helm v4.2.0 amd64"
  grep -q "nothing provides it" "$dir/stderr" || fail "the client's error was not shown"
}

test_bad_input_gets_a_clear_error() {
  refuses "Usage:"
  refuses "unknown program 'kubelet'" etcd kubelet
  refuses "KUBERNETES_VERSION is 'latest'" KUBERNETES_VERSION=latest kubectl
  refuses "cannot download file://$dir/mirror/kubernetes/stable-1.99.txt" KUBERNETES_VERSION=1.99 kubectl
  machine riscv64
  refuses "no download of etcd for Linux on riscv64" etcd
}

set_up() { # CASE
  dir=$root/$1
  machine x86_64
  cp -r "$root/mirror" "$dir/"
}

# shellcheck source=tests/run-cases.sh
source "${tools%/*}/run-cases.sh"
run_cases tools "$root/log" set_up
