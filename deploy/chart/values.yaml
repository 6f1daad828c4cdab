# Until this is true, wattchdog only reports, needs no taint, and has no right to change anything.
enforce: false

# Built from deploy/Containerfile.
image:
  repository: wattchdog
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# More than one needs PostgreSQL.
replicas: 1

store:
  # A Secret whose key `url` is a postgres:// URL. Without it the store is SQLite, on a volume.
  postgresSecret: ""
  # For one upgrade: copies the volume's store into PostgreSQL before the service starts.
  moveFromVolume: false
  # false loses the ledger with the pod.
  persistent: true
  size: 10Gi
  storageClass: ""

# The config file's tables, with their own keys. See docs/gate.md, docs/check.md and docs/watch.md.
gate: {}
#   terminate_with: delete-node
#   conditions: {GpuXidError: reset}
check: {}
#   profiles: {p5.48xlarge: {gpus: 8, pcie_width: 16}}
watch: []
#   - {name: llama, namespace: serving, selector: app=llama, url: "http://{ip}:8000", delete_pods: true}
power: {}
#   prometheus: http://prometheus.monitoring:9090
notify: []
#   - {kind: alertmanager, url: "http://alertmanager.monitoring:9093"}
savings: {}

pages:
  # A Secret whose key `token` has 16 characters or more. With it, the Service has the pages and /metrics.
  tokenSecret: ""
  port: 9477

# The expensive phases, each as a Pod's spec. deploy/examples/jobs.yaml has both.
jobs:
  namespace: "" # the release's
  resource: nvidia.com/gpu
  diagnostics: {}
  network: {}

tls:
  # A Secret with tls.crt, tls.key and ca.crt, as cert-manager writes. Without it the chart makes one.
  existingSecret: ""

service:
  port: 9478
  hostNetwork: false
  # Recreate, for an upgrade that changes the store's format. SQLite always has it.
  strategy: RollingUpdate
  # For a cloud's role, as terminate_with: aws needs.
  serviceAccountAnnotations: {}
  env: []
  volumes: []
  volumeMounts: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []

agent:
  # A node with any one of these labels gets an agent. With none listed, every Linux node does.
  nodeLabels:
    - nvidia.com/gpu.present
    - feature.node.kubernetes.io/pci-10de.present
    - feature.node.kubernetes.io/amd-gpu
    - karpenter.k8s.aws/instance-gpu-count
    - k8s.amazonaws.com/accelerator
    - cloud.google.com/gke-accelerator
    - kubernetes.azure.com/accelerator
  hostRoot: /
  # The host's folder whose free space a profile's disk_free_gib is about.
  disk: /
  url: "" # the release's Service
  hostNetwork: false
  priorityClassName: ""
  resources:
    requests: {cpu: 5m, memory: 32Mi}
