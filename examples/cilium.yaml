# Keeps pods off a node while its Cilium agent is not healthy.
#
# Cilium's chart: the agent tolerates every taint, but in a new cluster it waits for the operator. From
# Cilium 1.18, and in later patches of 1.17, the operator tolerates only a few taints, so every node stays
# held. Add this to `operator.tolerations`. Helm replaces lists, so repeat the defaults.
#   - {key: readiness.k8s.io/cilium, operator: Exists}
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessProbe
metadata:
  name: cilium
spec:
  nodeSelector: {matchLabels: {kubernetes.io/os: linux}}
  conditionType: readiness.k8s.io/CiliumReady
  timeout: 5s
  http: {port: 9879, path: /healthz} # `healthPort` in Cilium's chart
---
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata:
  name: cilium
spec:
  nodeSelector: {matchLabels: {kubernetes.io/os: linux}}
  conditions:
    - {type: readiness.k8s.io/CiliumReady, requiredStatus: "True"}
  taint: {key: readiness.k8s.io/cilium, effect: NoSchedule}
  enforcementMode: continuous
  holdAfter: 1m # rides out a restart of the agent
  maxAge: 15m
  maxHeld: 20%
  timeout: {after: 15m, action: Report}
