# Keeps pods off a node while Felix, which programs Calico's routes and policy, is not ready.
#
# By default calico-node, and the Typha and Tigera operator that it waits for, tolerate every taint.
# `installation.controlPlaneTolerations` in the operator's chart replaces Typha's tolerations, and
# `tolerations` the operator's own. If you set either, include this, or a new cluster stays held:
#   - {key: readiness.k8s.io/calico, operator: Exists}
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessProbe
metadata:
  name: calico
spec:
  nodeSelector: {matchLabels: {kubernetes.io/os: linux}}
  conditionType: readiness.k8s.io/CalicoReady
  timeout: 5s
  # Felix's `healthPort`. To wait for BGP as well, probe the pod instead:
  #   daemonSet: {namespace: calico-system, name: calico-node}   # kube-system without the operator
  http: {port: 9099, path: /readiness}
---
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata:
  name: calico
spec:
  nodeSelector: {matchLabels: {kubernetes.io/os: linux}}
  conditions:
    - {type: readiness.k8s.io/CalicoReady, requiredStatus: "True"}
  taint: {key: readiness.k8s.io/calico, effect: NoSchedule}
  enforcementMode: continuous
  holdAfter: 1m # rides out a restart of calico-node
  maxAge: 15m
  maxHeld: 20%
  timeout: {after: 15m, action: Report}
