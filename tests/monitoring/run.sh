#!/usr/bin/env bash
# Tests the alerts and the dashboard as the chart renders them. Needs promtool and jq, but no cluster.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
repo=$here/../..
for program in promtool jq; do
  type -P "$program" >/dev/null || { echo "monitoring: needs $program on PATH" >&2; exit 1; }
done
PATH=$("$repo/tests/tools.sh" helm):$PATH
dir=$(mktemp -d)
trap 'rm -rf "$dir"' EXIT

fail() { echo "$*"; exit 1; }

render() { # HELM_ARGUMENT...
  timeout 60 helm template node-readiness "$repo/charts/node-readiness" --namespace ops \
    --show-only templates/monitoring.yaml "$@"
}

kinds() { render "$@" | sed -n 's/^kind: //p' | sort | xargs; }

# The PrometheusRule's spec is a Prometheus rule file.
alerts() { # SECONDS
  render --set "monitoring.prometheusRule.enabled=true,monitoring.prometheusRule.heldTooLongSeconds=$1" |
    sed -n '/^spec:/,$s/^  //p'
}

# The ConfigMap holds it as one quoted string.
dashboard() { render --set monitoring.dashboard.enabled=true | sed -n 's/^  node-readiness.json: //p' | jq -r .; }

queries() { dashboard | jq '[.panels[].targets[]?.expr] | if length == 0 then error("no queries") else . end'; }

# ---------------------------------------------------------------- cases

test_alerts_fire_and_resolve() {
  alerts 600 >"$dir/alerts.yaml"
  cp "$here/alerts.test.yaml" "$dir/"
  timeout 60 promtool check rules "$dir/alerts.yaml"
  timeout 120 promtool test rules "$dir/alerts.test.yaml"
}

test_every_alert_is_tested_and_documented() {
  local names name
  names=$(alerts 600 | grep -oP 'alert: \K\w+')
  for name in $names; do
    grep -qx " *- alertname: $name" "$here/alerts.test.yaml" || fail "no test makes $name fire"
    grep -qF "\`$name\`" "$repo/docs/monitoring.md" || fail "docs/monitoring.md lacks $name"
  done
}

test_dashboard_queries_parse() {
  queries | jq '{groups: [{name: "dashboard", rules: [to_entries[] |
    {record: "query_\(.key)", expr: (.value | gsub("\\$__rate_interval"; "5m"))}]}]}' >"$dir/queries.json"
  timeout 60 promtool check rules "$dir/queries.json"
}

test_every_metric_in_use_is_documented() {
  local names name
  names=$({ alerts 600 && queries; } | grep -oP '\bnode_readiness_\K\w+' | sed 's/_bucket$//' | sort -u)
  for name in $names; do
    grep -qF "| \`$name\`" "$repo/docs/monitoring.md" || fail "docs/monitoring.md lacks $name"
  done
}

test_agents_are_scraped_only_when_they_serve_metrics() {
  local on=monitoring.serviceMonitor.enabled=true got
  got=$(kinds --set "$on")
  [[ $got == ServiceMonitor ]] || fail "rendered: $got"
  got=$(kinds --set "$on,agent.metrics.enabled=true")
  [[ $got == "PodMonitor ServiceMonitor" ]] || fail "rendered with agent metrics: $got"
}

test_each_object_gets_its_own_labels() {
  local part got
  for part in serviceMonitor prometheusRule dashboard; do
    got=$(render --set "monitoring.$part.enabled=true" --set monitoring.serviceMonitor.labels.for=serviceMonitor \
      --set monitoring.prometheusRule.labels.for=prometheusRule --set monitoring.dashboard.labels.for=dashboard |
      sed -n 's/^    for: //p')
    [[ $got == "$part" ]] || fail "$part is labelled '$got'"
  done
}

# shellcheck source=tests/run-cases.sh
source "$here/../run-cases.sh"
run_cases monitoring "$dir/log"
