# Keeps pods off a node while Falco is not watching it.
#
# This project's chart:
#   agent: {podNamespaces: [falco]}
#
# Falco's chart, installed as the release `falco` in the namespace `falco`. By default it tolerates only
# the control plane's taints, so without this the rule reports Deadlock:
#   tolerations: [{operator: Exists, effect: NoSchedule}]
#
# Cluster DNS must tolerate the taint too. Falco's init container downloads its rules and plugins, so in
# a new cluster Falco waits for CoreDNS and CoreDNS for Falco, and no Deadlock is reported:
#   kubectl -n kube-system patch deployment coredns --type json -p '[{"op": "add",
#     "path": "/spec/template/spec/tolerations/-", "value": {"key": "readiness.k8s.io/falco", "operator": "Exists"}}]'
#
# So must the network plugin. For that, and if your platform manages CoreDNS, see "A cluster whose nodes
# are all held" in README.md.
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessProbe
metadata:
  name: falco
spec:
  nodeSelector: {matchLabels: {kubernetes.io/os: linux}}
  conditionType: readiness.k8s.io/FalcoReady
  # Falco's health endpoint is on the pod network, out of an `http` check's reach. The pod's readiness follows it.
  daemonSet: {namespace: falco, name: falco}
---
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata:
  name: falco
spec:
  nodeSelector: {matchLabels: {kubernetes.io/os: linux}}
  conditions:
    - {type: readiness.k8s.io/FalcoReady, requiredStatus: "True"}
  taint: {key: readiness.k8s.io/falco, effect: NoSchedule}
  enforcementMode: continuous
  holdAfter: 2m # rides out an upgrade of Falco
  maxAge: 15m
  maxHeld: 20% # remove it if an unwatched node is worse than no node
  timeout: {after: 15m, action: Report}
