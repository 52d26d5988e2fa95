# Prometheus rule groups. templates/monitoring.yaml fills in the two ${...} placeholders.
#
# Only the leader exports the per-rule series, and when leadership moves they vanish from one pod
# some seconds before they appear on the other. So gauges are read with last_over_time, which
# bridges that gap, and every expression drops the pod's labels: an alert neither resolves nor
# restarts its `for` on a handover.
groups:
  - name: node-readiness
    rules:
      - alert: NodeReadinessHeldTooLong
        expr: max by (rule) (last_over_time(node_readiness_oldest_hold_seconds[2m])) > ${HELD_TOO_LONG_SECONDS}
        for: 1m
        labels: {severity: warning, namespace: "${NAMESPACE}"}
        annotations:
          summary: A node has been held for too long.
          description: >-
            Rule {{ $labels.rule }} has held a node for {{ $value | humanizeDuration }}.
            Find it with `kubectl readiness status`, then run `kubectl readiness why NODE`.

      - alert: NodeReadinessCapReached
        expr: max by (rule) (last_over_time(node_readiness_limited_nodes[2m])) > 0
        for: 5m
        labels: {severity: critical, namespace: "${NAMESPACE}"}
        annotations:
          summary: More nodes fail a rule than its maxHeld lets it hold.
          description: >-
            Rule {{ $labels.rule }} is at its maxHeld, and {{ $value }} more failing node(s) still take pods.
            `kubectl readiness status` names the condition that they fail.

      - alert: NodeReadinessDeadlock
        expr: max by (rule) (last_over_time(node_readiness_deadlocked_nodes[2m])) > 0
        for: 5m
        labels: {severity: critical, namespace: "${NAMESPACE}"}
        annotations:
          summary: A rule waits for a pod that cannot land on the held node.
          description: >-
            Rule {{ $labels.rule }} can never release {{ $value }} node(s).
            `kubectl describe nrr {{ $labels.rule }}` names the DaemonSet and the toleration to add.

      - alert: NodeReadinessRuleSuspended
        expr: max by (rule) (last_over_time(node_readiness_rule_suspended[2m])) > 0
        for: 15m
        labels: {severity: warning, namespace: "${NAMESPACE}"}
        annotations:
          summary: A rule is suspended.
          description: >-
            Rule {{ $labels.rule }} holds no node, ready or not.
            When the emergency is over, run `kubectl readiness resume {{ $labels.rule }}`.

      - alert: NodeReadinessRuleConflict
        expr: max by (rule) (last_over_time(node_readiness_rule_conflict[2m])) > 0
        for: 15m
        labels: {severity: warning, namespace: "${NAMESPACE}"}
        annotations:
          summary: Two rules manage the same taint.
          description: >-
            Rule {{ $labels.rule }} shares its taint with another rule.
            `kubectl describe nrr {{ $labels.rule }}` names it.

      - alert: NodeReadinessNodesFailed
        expr: max by (rule) (last_over_time(node_readiness_failed_nodes[2m])) > 0
        for: 10m
        labels: {severity: warning, namespace: "${NAMESPACE}"}
        annotations:
          summary: Nodes cannot be brought in line with a rule.
          description: >-
            {{ $value }} node(s) are not as rule {{ $labels.rule }} wants them.
            `kubectl describe nrr {{ $labels.rule }}` gives the reason under Failed Nodes.

      - alert: NodeReadinessReleasedByTimeout
        expr: sum by (rule) (increase(node_readiness_timeouts_total{action="Release"}[15m])) > 0
        labels: {severity: warning, namespace: "${NAMESPACE}"}
        annotations:
          summary: A node was released without having passed.
          description: >-
            The timeout of rule {{ $labels.rule }} released a node that still failed it.
            Find it with `kubectl get events -n default --field-selector reason=HoldTimedOut`.

      - alert: NodeReadinessBackstopActive
        expr: sum(increase(node_readiness_backstop_writes_total[15m])) > 0
        labels: {severity: warning, namespace: "${NAMESPACE}"}
        annotations:
          summary: The coordinator is doing an agent's work.
          description: >-
            An agent left its node's taints undone, so the coordinator patched the node.
            Find it with `kubectl get events -n default --field-selector reason=AgentUnresponsive`.

      - alert: NodeReadinessNoLeader
        # Also true when no coordinator is scraped at all, which silences every other alert here.
        expr: absent(node_readiness_leader == 1)
        for: 5m
        labels: {severity: critical, namespace: "${NAMESPACE}"}
        annotations:
          summary: No coordinator leads, or none is scraped.
          description: >-
            Agents still enforce, but rule status, the backstop and holds under maxHeld have stopped.
            Run `kubectl readiness doctor`.

      - alert: NodeReadinessCoordinatorBlind
        # A failing watch is retried within 40 s, and a stalled one is noticed within 150 s.
        expr: sum by (resource) (increase(node_readiness_watch_errors_total[3m])) > 0
        for: 5m
        labels: {severity: critical, namespace: "${NAMESPACE}"}
        annotations:
          summary: A coordinator cannot watch the cluster.
          description: >-
            A coordinator's watch of {{ $labels.resource }} keeps failing, so what it knows of them is out of date.
            Its log says why.

      - alert: NodeReadinessCertificateExpiring
        # Every replica answers admission, so the one with the oldest certificate counts.
        expr: min(node_readiness_webhook_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning, namespace: "${NAMESPACE}"}
        annotations:
          summary: The webhook certificate expires within a week, or has expired.
          description: >-
            Without it no enforcing rule can be created or changed, and new nodes pass the birth gate untainted.
            The coordinator's log, or the cert-manager Certificate, says why it was not renewed.
