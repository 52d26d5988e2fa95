# Keeps pods off a new or rebooted node until the EBS CSI driver runs there and has registered with kubelet.
#
# This project's chart:
#   agent: {podNamespaces: [kube-system]}
#
# The driver's chart: its node pods tolerate every taint. If you have set `node.tolerateAllTaints: false`,
# add to `node.tolerations`:
#   - {key: readiness.k8s.io/ebs-csi, operator: Exists}
#
# The node pods do not wait for the driver's controller, unless `node.metadataSources` relies on
# `metadata-labeler`: then add it to `controller.tolerations` too. They do need the pod network: see
# "A cluster whose nodes are all held" in README.md.
#
# The driver does not support a1.* instances from v1.55. If you have such a pool, exclude it by its pool label.
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessProbe
metadata:
  name: ebs-csi-registered
spec:
  nodeSelector: {matchLabels: {kubernetes.io/os: linux}}
  conditionType: readiness.k8s.io/EBSDriverRegistered
  csiDriver: {name: ebs.csi.aws.com}
---
# A dead driver can stay registered, so its pod is checked too.
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessProbe
metadata:
  name: ebs-csi-pod
spec:
  nodeSelector: {matchLabels: {kubernetes.io/os: linux}}
  conditionType: readiness.k8s.io/EBSDriverRunning
  daemonSet: {namespace: kube-system, name: ebs-csi-node}
---
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata:
  name: ebs-csi
spec:
  # The driver's DaemonSet skips these nodes, so they would never be released.
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
    matchExpressions:
      - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate, auto, hybrid]}
  conditions:
    - {type: readiness.k8s.io/EBSDriverRegistered, requiredStatus: "True"}
    - {type: readiness.k8s.io/EBSDriverRunning, requiredStatus: "True"}
  taint: {key: readiness.k8s.io/ebs-csi, effect: NoSchedule}
  enforcementMode: bootstrap-only
  rearmOnReboot: true
  timeout: {after: 10m, action: Report}
