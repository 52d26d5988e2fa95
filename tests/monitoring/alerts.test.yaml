# promtool tests for the chart's alerts. run.sh renders them for the namespace `ops`, with heldTooLongSeconds at 600.
# Pods a and b are the two coordinators.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a hold past the limit alerts until the node is released
    interval: 1m
    input_series:
      - {series: 'node_readiness_oldest_hold_seconds{rule="gpu",pod="a"}', values: 0+60x14 0x5}
      - {series: 'node_readiness_oldest_hold_seconds{rule="cni",pod="a"}', values: 600x20}
    alert_rule_test:
      - {alertname: NodeReadinessHeldTooLong, eval_time: 11m}
      - alertname: NodeReadinessHeldTooLong
        eval_time: 12m
        exp_alerts:
          - exp_labels: {rule: gpu, severity: warning, namespace: ops}
            exp_annotations:
              summary: A node has been held for too long.
              description: >-
                Rule gpu has held a node for 12m 0s.
                Find it with `kubectl readiness status`, then run `kubectl readiness why NODE`.
      - {alertname: NodeReadinessHeldTooLong, eval_time: 15m}

  - name: a reached cap alerts after five minutes, once, across a change of leader
    interval: 1m
    input_series:
      - {series: 'node_readiness_limited_nodes{rule="cni",pod="a"}', values: 0 3 3 stale}
      - {series: 'node_readiness_limited_nodes{rule="cni",pod="b"}', values: _ _ _ _ 3 3 3 0}
      - {series: 'node_readiness_limited_nodes{rule="gpu",pod="b"}', values: 0x8}
    alert_rule_test:
      - {alertname: NodeReadinessCapReached, eval_time: 5m}
      - alertname: NodeReadinessCapReached
        eval_time: 6m
        exp_alerts:
          - exp_labels: {rule: cni, severity: critical, namespace: ops}
            exp_annotations:
              summary: More nodes fail a rule than its maxHeld lets it hold.
              description: >-
                Rule cni is at its maxHeld, and 3 more failing node(s) still take pods.
                `kubectl readiness status` names the condition that they fail.
      - {alertname: NodeReadinessCapReached, eval_time: 7m}

  - name: a handover is quiet, five minutes without a leader are not
    interval: 1m
    input_series:
      - {series: 'node_readiness_leader{pod="a"}', values: 1x2 0x30}
      - {series: 'node_readiness_leader{pod="b"}', values: 0x3 1x5 0x9 1x5}
    alert_rule_test:
      - {alertname: NodeReadinessNoLeader, eval_time: 9m}
      - {alertname: NodeReadinessNoLeader, eval_time: 14m}
      - alertname: NodeReadinessNoLeader
        eval_time: 15m
        exp_alerts: &no-leader
          - exp_labels: {severity: critical, namespace: ops}
            exp_annotations:
              summary: No coordinator leads, or none is scraped.
              description: >-
                Agents still enforce, but rule status, the backstop and holds under maxHeld have stopped.
                Run `kubectl readiness doctor`.
      - {alertname: NodeReadinessNoLeader, eval_time: 20m}

  - name: no coordinator at all counts as no leader
    interval: 1m
    input_series:
      - {series: 'node_readiness_leader{pod="a"}', values: 1 1 stale}
    alert_rule_test:
      - {alertname: NodeReadinessNoLeader, eval_time: 7m, exp_alerts: *no-leader}

  - name: one backstop write alerts for a quarter of an hour, a restart does not
    interval: 1m
    input_series:
      - {series: 'node_readiness_backstop_writes_total{pod="a"}', values: 0x9 1x30}
      - {series: 'node_readiness_backstop_writes_total{pod="b"}', values: 7x4 0x35}
    alert_rule_test:
      - {alertname: NodeReadinessBackstopActive, eval_time: 9m}
      - alertname: NodeReadinessBackstopActive
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops}
            exp_annotations:
              summary: The coordinator is doing an agent's work.
              description: >-
                An agent left its node's taints undone, so the coordinator patched the node.
                Find it with `kubectl get events -n default --field-selector reason=AgentUnresponsive`.
      - {alertname: NodeReadinessBackstopActive, eval_time: 26m}

  - name: a rule left suspended alerts until it is deleted
    interval: 1m
    input_series:
      - {series: 'node_readiness_rule_suspended{rule="gpu",pod="a"}', values: 1x16 stale}
      - {series: 'node_readiness_rule_suspended{rule="cni",pod="a"}', values: 1x10 0x10}
    alert_rule_test:
      - {alertname: NodeReadinessRuleSuspended, eval_time: 14m}
      - alertname: NodeReadinessRuleSuspended
        eval_time: 15m
        exp_alerts:
          - exp_labels: {rule: gpu, severity: warning, namespace: ops}
            exp_annotations:
              summary: A rule is suspended.
              description: >-
                Rule gpu holds no node, ready or not.
                When the emergency is over, run `kubectl readiness resume gpu`.
      - {alertname: NodeReadinessRuleSuspended, eval_time: 19m}

  - name: a deadlock alerts after five minutes
    interval: 1m
    input_series:
      - {series: 'node_readiness_deadlocked_nodes{rule="falco",pod="a"}', values: 2x5 0}
      - {series: 'node_readiness_deadlocked_nodes{rule="cni",pod="a"}', values: 0x6}
    alert_rule_test:
      - {alertname: NodeReadinessDeadlock, eval_time: 4m}
      - alertname: NodeReadinessDeadlock
        eval_time: 5m
        exp_alerts:
          - exp_labels: {rule: falco, severity: critical, namespace: ops}
            exp_annotations:
              summary: A rule waits for a pod that cannot land on the held node.
              description: >-
                Rule falco can never release 2 node(s).
                `kubectl describe nrr falco` names the DaemonSet and the toleration to add.
      - {alertname: NodeReadinessDeadlock, eval_time: 6m}

  - name: a lasting conflict alerts
    interval: 1m
    input_series:
      - {series: 'node_readiness_rule_conflict{rule="gpu",pod="a"}', values: 1x15}
      - {series: 'node_readiness_rule_conflict{rule="cni",pod="a"}', values: 0x15}
    alert_rule_test:
      - {alertname: NodeReadinessRuleConflict, eval_time: 14m}
      - alertname: NodeReadinessRuleConflict
        eval_time: 15m
        exp_alerts:
          - exp_labels: {rule: gpu, severity: warning, namespace: ops}
            exp_annotations:
              summary: Two rules manage the same taint.
              description: Rule gpu shares its taint with another rule. `kubectl describe nrr gpu` names it.

  - name: failed nodes alert unless they clear by themselves
    interval: 1m
    input_series:
      - {series: 'node_readiness_failed_nodes{rule="gpu",pod="a"}', values: 4x10}
      - {series: 'node_readiness_failed_nodes{rule="cni",pod="a"}', values: 1x8 0 0}
    alert_rule_test:
      - {alertname: NodeReadinessNodesFailed, eval_time: 9m}
      - alertname: NodeReadinessNodesFailed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {rule: gpu, severity: warning, namespace: ops}
            exp_annotations:
              summary: Nodes cannot be brought in line with a rule.
              description: >-
                4 node(s) are not as rule gpu wants them.
                `kubectl describe nrr gpu` gives the reason under Failed Nodes.

  - name: a timeout alerts only when it releases
    interval: 1m
    input_series:
      - {series: 'node_readiness_timeouts_total{rule="gpu",action="Release",pod="a"}', values: 0x4 1x20}
      - {series: 'node_readiness_timeouts_total{rule="cni",action="Report",pod="a"}', values: 0+1x25}
    alert_rule_test:
      - {alertname: NodeReadinessReleasedByTimeout, eval_time: 4m}
      - alertname: NodeReadinessReleasedByTimeout
        eval_time: 5m
        exp_alerts:
          - exp_labels: {rule: gpu, severity: warning, namespace: ops}
            exp_annotations:
              summary: A node was released without having passed.
              description: >-
                The timeout of rule gpu released a node that still failed it.
                Find it with `kubectl get events -n default --field-selector reason=HoldTimedOut`.
      - {alertname: NodeReadinessReleasedByTimeout, eval_time: 21m}

  - name: a watch that keeps failing alerts, and a short outage does not
    interval: 1m
    input_series:
      - {series: 'node_readiness_watch_errors_total{resource="nodes",pod="a"}', values: 0+3x10 30x5}
      - {series: 'node_readiness_watch_errors_total{resource="nodes",pod="b"}', values: 0x15}
      - {series: 'node_readiness_watch_errors_total{resource="daemonsets",pod="a"}', values: 0 0 4x13}
    alert_rule_test:
      - {alertname: NodeReadinessCoordinatorBlind, eval_time: 5m}
      - alertname: NodeReadinessCoordinatorBlind
        eval_time: 7m
        exp_alerts:
          - exp_labels: {resource: nodes, severity: critical, namespace: ops}
            exp_annotations:
              summary: A coordinator cannot watch the cluster.
              description: >-
                A coordinator's watch of nodes keeps failing, so what it knows of them is out of date.
                Its log says why.
      - {alertname: NodeReadinessCoordinatorBlind, eval_time: 14m}

  - name: the replica with the oldest certificate counts
    interval: 1m
    input_series:
      # A week and five minutes, then renewed; and a year.
      - {series: 'node_readiness_webhook_certificate_expiry_timestamp_seconds{pod="a"}', values: 605100x21 31536000}
      - {series: 'node_readiness_webhook_certificate_expiry_timestamp_seconds{pod="b"}', values: 31536000x22}
    alert_rule_test:
      - {alertname: NodeReadinessCertificateExpiring, eval_time: 20m}
      - alertname: NodeReadinessCertificateExpiring
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops}
            exp_annotations:
              summary: The webhook certificate expires within a week, or has expired.
              description: >-
                Without it no enforcing rule can be created or changed, and new nodes pass the birth gate untainted.
                The coordinator's log, or the cert-manager Certificate, says why it was not renewed.
      - {alertname: NodeReadinessCertificateExpiring, eval_time: 22m}
