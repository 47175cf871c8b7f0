image:
  # Build the repository's Dockerfile, push it, and name it here.
  repository: posse
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The values of a pod's spec.schedulerName that posse serves. Stop Volcano's scheduler before adding `volcano`.
schedulerNames: [posse]

# posse's TOML. A change takes effect without a restart, once the kubelet has updated the mount.
# posse evicts for no other gang unless `actions` lists preempt or reclaim.
config: |
  actions = ["enqueue", "allocate", "backfill"]

# Used in place of `config` if it has a name. It must be in the release's namespace, and may hold TOML or a
# volcano-scheduler.conf. Volcano's own is called volcano-scheduler-configmap.
existingConfigMap:
  name: ""
  key: volcano-scheduler.conf

# One replica leads and the others stand by.
replicas: 2

lease:
  # Empty means the first scheduler name.
  name: ""
  # How long a standby waits for a leader that has gone silent. At least 2s.
  duration: 15s

# The probes and /metrics, which need no token.
health:
  # Use "[::]" where pods have IPv6 addresses.
  host: 0.0.0.0
  port: 8080

# For the Prometheus Operator, which has to be installed. The labels are those that it selects by.
serviceMonitor:
  enabled: false
  labels: {}

# Gives posse the right to patch nodes, so that it can taint one while it evicts pods there. Turn it off only where no
# other scheduler uses posse's nodes.
taintNodes: true

# Gives posse the right to make and delete ProvisioningRequests and their PodTemplates. `config` then needs
# `kubernetes.provisioning_class` and `node_templates`.
provisioningRequests: false

# The dashboard and the status API, on health.host. They are on if tokenSecret names a Secret in the release's
# namespace, whose key `token` is what clients have to send.
http:
  tokenSecret: ""
  port: 7700

# RUST_LOG. Empty means warnings, evictions and changes of leader.
logLevel: ""

# No limits: memory grows with the cluster, and a throttled leader can lose its Lease.
resources:
  requests:
    cpu: 500m
    memory: 256Mi

# Some clusters allow this class outside kube-system only with a ResourceQuota for it.
priorityClassName: system-cluster-critical

# Empty means a preference for one replica per node.
affinity: {}
nodeSelector: {}
tolerations: []
podAnnotations: {}
podLabels: {}
