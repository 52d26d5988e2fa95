#!/usr/bin/env bash
# Every check that needs no root. The tests on real kubelets are in tests/install.
set -euo pipefail
cd "$(dirname "$0")/.."

PATH=$(tests/tools.sh etcd kube-apiserver kube-scheduler kubectl helm):$PATH
built=${CARGO_TARGET_DIR:-target}/debug
skipped=()

check() { # TITLE COMMAND...
  echo "== $1"
  "${@:2}"
}

# A check whose program is missing is skipped, and said to be. In CI that is a failure.
check_with() { # PROGRAM TITLE COMMAND...
  if command -v "$1" >/dev/null; then
    check "${@:2}"
  elif [[ -n ${CI:-} ]]; then
    echo "$1 is not on PATH" >&2
    exit 1
  else
    skipped+=("$2 (it needs $1)")
  fi
}

lint_scripts() {
  grep -rlZE '^(#!/usr/bin/env bash|# shellcheck shell=)' .ci tests | xargs -0 shellcheck --external-sources
}

# The simulation uses the state machines and the deciding half of common, and nothing else.
builds_without_io() {
  local crates
  cargo clippy --locked --package readiness-sim -- -D warnings
  crates=$(cargo tree --locked --package readiness-sim --edges normal --prefix none)
  if grep -E '^(tokio|hyper|kube-client) ' <<<"$crates"; then
    echo "The crates above do I/O. They belong behind the features 'client' and 'daemon'." >&2
    return 1
  fi
}

check "rustfmt" cargo fmt --all --check
check "clippy" cargo clippy --locked --workspace --all-targets -- -D warnings
check_with shellcheck "shellcheck" lint_scripts
check "the deciding code, with no I/O" builds_without_io
check "build" cargo build --locked --workspace --all-targets
check "generated CRDs" "$built/crdgen" --check
check "helm lint" helm lint --strict --kube-version 1.34.0 charts/node-readiness
check_with jq "chart" tests/chart.sh
check_with promtool "alerts" tests/monitoring/run.sh
check "finding and fetching the Kubernetes programs" tests/tools-test.sh
command -v prometheus >/dev/null || skipped+=("the dashboard against Prometheus (it needs prometheus)")
# Each end-to-end test runs an API server of its own, which takes about 300 MiB.
check "Rust tests" cargo test --locked --workspace -- --test-threads="${TEST_THREADS:-4}"
check "simulation" cargo run --locked --profile sim --package readiness-sim -- "${SIM_SEEDS:-1-2000}"
check "demo" "$built/demo"
check "benchmark, small" "$built/bench" --nodes 5 --rules 2 --flips 5 --idle 1 --restart --evaluations

for what in ${skipped[@]+"${skipped[@]}"}; do echo "SKIPPED: $what"; done
echo "All checks that ran have passed."
