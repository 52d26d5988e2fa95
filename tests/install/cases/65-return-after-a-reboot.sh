# shellcheck shell=bash
needs_power_control
install --set coordinator.backstopAfter=1s
# The gate fails open, so the node that goes down must not be one that a webhook call could be sent to.
victim=$(k -n "$NAMESPACE" get pods -l "$COORDINATORS" -o json |
  jq -r --args '$ARGS.positional - [.items[].spec.nodeName] | first' "$NODE1" "$NODE2" "$NODE3")

step "a node that has completed under an earlier boot ID is down, with a pod waiting for it"
power_off "$victim"
PATIENCE=150 eventually has_taint "$victim" node.kubernetes.io/unreachable
# Test nodes may share one kernel, and so keep their boot ID. The one on record is changed instead.
k patch node "$victim" --subresource=status -p '{"status": {"nodeInfo": {"bootID": "earlier"}}}' >/dev/null
set_condition "$victim" rearmed True
create_rule rearmed "on(\"$victim\") | .enforcementMode = \"bootstrap-only\" | .rearmOnReboot = true"
eventually is '.metadata.annotations | any(.[]; contains("\"bootID\":\"earlier\""))' node "$victim"
create_workload queued "$victim"
eventually kept_off queued

step "it returns, and has no version on which the pod could land"
record_nodes
power_on "$victim"
eventually lacks_taint "$victim" node.kubernetes.io/unreachable
eventually lacks_taint "$victim" node.kubernetes.io/not-ready
expect held "$victim" rearmed
expect history_is "map(.object | select(.metadata.name == \"$victim\")) |
  length > 0 and all(any(.spec.taints[]?; .effect == \"NoSchedule\"))"
expect kept_off queued

step "a new heartbeat releases it"
set_condition "$victim" rearmed True
eventually running queued
