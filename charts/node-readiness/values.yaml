# Replaces the name that every object starts with. By default that is the release's name, followed by
# "-node-readiness" unless it says so already.
fullnameOverride: ""

# One image holds both programs. None is published: build it, then push it or load it onto the nodes.
image:
  repository: localhost/node-readiness
  # Defaults to the chart's appVersion.
  tag: ""
  # "sha256:...". Wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
# For example [{name: registry-login}].
imagePullSecrets: []

log:
  # text or json.
  format: text
  # error, warn, info, debug or trace.
  level: info

# Where the pods find the API server. Empty means the "kubernetes" Service, which works only once kube-proxy,
# or what replaces it, runs on the node. The host must be one that the API server's certificate names.
apiServer:
  host: ""
  port: 443

# The address that the coordinator and the agents' metrics listen on. Use "[::]" on an IPv6 cluster.
bindAddress: 0.0.0.0

# NodeReadinessRules, as name: spec. Most of a spec is immutable; `replaces` changes a rule without a gap.
#
#   rules:
#     network:
#       nodeSelector: {matchLabels: {kubernetes.io/os: linux}}
#       conditions: [{type: example.com/CNIReady, requiredStatus: "True"}]
#       taint: {key: readiness.k8s.io/network, effect: NoSchedule}
#       enforcementMode: bootstrap-only
rules: {}

# NodeReadinessProbes, as name: spec. Some checks need agent.podNamespaces, agent.hostPaths or agent.hostProc.
#
#   probes:
#     cni:
#       nodeSelector: {matchLabels: {kubernetes.io/os: linux}}
#       conditionType: example.com/CNIReady
#       http: {port: 9099, path: /readiness}
probes: {}

# The node label whose value says which pool a node is in, such as karpenter.sh/nodepool.
poolLabel: ""

# One agent DaemonSet per entry, so that pools can be upgraded one by one. Every key is optional.
#
#   pools:
#     gpu:
#       values: [gpu-a100, gpu-h100]  # of poolLabel; defaults to the entry's name
#       image: {tag: 0.2.0}           # laid over `image`
#       resources: {}                 # laid over agent.resources
#       updateStrategy: {}            # laid over agent.updateStrategy
pools: {}

# The DaemonSet for the nodes that are in none of `pools`. Without it the coordinator leaves those nodes alone
# too, and counts them as uncovered.
catchAll:
  enabled: true
  # As for an entry of `pools`.
  image: {}
  resources: {}
  updateStrategy: {}

agent:
  # The read-only endpoint, on the node's loopback.
  port: 9446
  # Serves /metrics alone on the node's addresses, for scraping.
  metrics:
    enabled: false
    port: 9448
  # Namespaces whose pods the agents may read, for `daemonSet` probes. They must exist.
  podNamespaces: []
  # Host folders to mount read-only, for `file` probes. One that is missing on a node is created.
  hostPaths: []
  # Mounts the host's /proc read-only, for `process`, `kernelModule`, `mount` and `pressure` probes.
  hostProc: false
  # RollingUpdate or OnDelete. There is no maxSurge: two agents on a node would clash over the port.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  resources:
    requests: {cpu: 5m, memory: 16Mi}
    limits: {memory: 64Mi}
  priorityClassName: system-node-critical
  podLabels: {}
  podAnnotations: {}

coordinator:
  replicas: 2
  # Laid over `image`. The clean-up Job uses it too.
  image: {}
  # How long a node's plan may stay undone before the leader applies it in place of the agent; or "never".
  backstopAfter: 15s
  # The most entries in each of a rule's three status lists.
  statusListLimit: 100
  # /healthz, /readyz and /metrics.
  port: 9447
  # For clusters whose API server cannot reach pod addresses, such as EKS with an overlay CNI.
  hostNetwork: false
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}
  priorityClassName: system-cluster-critical
  nodeSelector:
    kubernetes.io/os: linux
  # Runs on held nodes, whatever their taints, but leaves dead ones. For each taint the first match counts, so
  # the two limited tolerations must stay ahead of the one that matches everything.
  tolerations:
    - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
    - {operator: Exists}
  # Replaces the default, which spreads the replicas over nodes and zones.
  affinity: {}
  podLabels: {}
  podAnnotations: {}
  # Lets a drain take one replica at a time.
  podDisruptionBudget:
    enabled: true
  # Admits traffic to the webhook and metrics ports only. Has no effect with hostNetwork.
  networkPolicy:
    enabled: false
    # NetworkPolicy peers. Empty admits any source.
    webhookFrom: []
    metricsFrom: []

# Keeps a NodeReadinessEvaluation per node.
evaluations:
  enabled: false

webhooks:
  port: 9443
  # Refuses rules that conflict, and warns of risky ones. Fails closed.
  validation:
    enabled: true
    timeoutSeconds: 5
  # Holds a Node in the request that creates it, or that opens it to pods after a reboot. Fails open.
  birthGate:
    enabled: true
    timeoutSeconds: 2
  certificate:
    # own: the coordinator makes and rotates it. certManager: cert-manager does. secret: you do.
    source: own
    own:
      lifetime: 8760h
    certManager:
      # For example {kind: ClusterIssuer, name: internal}. Empty makes a CA for this release alone.
      issuerRef: {}
    secret:
      # A Secret in the release's namespace, with tls.crt and tls.key for <fullname>-webhook.<namespace>.svc.
      name: ""
      # The CA that signed it, as PEM.
      caBundle: ""

# Confines each agent to its own Node. Without it, any agent's token can change every Node.
admissionPolicy:
  enabled: true

# Gives the agents their own share of the API server, so that a fleet of them starves nobody else.
flowControl:
  enabled: true
  nominalConcurrencyShares: 20
  # Below 900, where the built-in schema for kube-system's service accounts would match first.
  matchingPrecedence: 850

# A ResourceQuota that admits pods of the two system priority classes. GKE needs it outside kube-system.
criticalPodsQuota:
  enabled: false

# On `helm uninstall`, a Job takes every taint, record, probe condition and finalizer off.
cleanup:
  enabled: true
  # It tolerates every NoSchedule taint, and the NoExecute taints of `rules`. Add others that may be on every node.
  tolerations: []

monitoring:
  # These two need the Prometheus Operator's CRDs.
  serviceMonitor:
    enabled: false
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
    # A hold older than this raises an alert.
    heldTooLongSeconds: 900
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"
