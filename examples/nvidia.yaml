# Keeps pods off a new or rebooted GPU node until the driver is loaded and the device plugin offers a GPU.
#
# Replace `pool: gpu`, in all three selectors, with a label that your GPU pool gives its nodes as they
# register. Do not use nvidia.com/gpu.present, even if the pool sets it: the operator turns it to "false"
# until feature discovery has found the card, and a node that leaves the selector is released.
#
# This project's chart:
#   agent: {hostProc: true}
#
# The GPU Operator's chart: add this toleration to the values below. Helm replaces lists, so repeat their defaults.
#   - {key: readiness.k8s.io/nvidia, operator: Exists}
#
#   always:                       daemonsets.tolerations
#                                 node-feature-discovery.worker.tolerations
#   if every worker has a GPU:    operator.tolerations
#                                 node-feature-discovery.master.tolerations
#
# If every worker has a GPU, cluster DNS and the network plugin need it too: the driver's pod downloads
# kernel headers. See "A cluster whose nodes are all held" in README.md.
#
# With the device plugin's own chart instead of the operator, add it to `tolerations`. If that chart runs
# feature discovery, add it to `nfd.worker.tolerations`, and to `nfd.master.tolerations` if every worker has a GPU.
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessProbe
metadata:
  name: nvidia-driver
spec:
  nodeSelector: {matchLabels: {pool: gpu}}
  conditionType: readiness.k8s.io/NvidiaDriverLoaded
  kernelModule: {name: nvidia}
---
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessProbe
metadata:
  name: nvidia-device-plugin
spec:
  nodeSelector: {matchLabels: {pool: gpu}}
  conditionType: readiness.k8s.io/NvidiaGPUAllocatable
  # Set `min` to the pool's GPU count to catch a missing card. With MIG's mixed strategy, name the
  # profile's resource instead, such as nvidia.com/mig-1g.5gb.
  resource: {name: nvidia.com/gpu, min: 1}
---
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata:
  name: nvidia
spec:
  nodeSelector: {matchLabels: {pool: gpu}}
  conditions:
    - {type: readiness.k8s.io/NvidiaDriverLoaded, requiredStatus: "True"}
    - {type: readiness.k8s.io/NvidiaGPUAllocatable, requiredStatus: "True"}
  taint: {key: readiness.k8s.io/nvidia, effect: NoSchedule}
  enforcementMode: bootstrap-only
  rearmOnReboot: true
  timeout: {after: 20m, action: Report} # the operator may compile the driver on the node
