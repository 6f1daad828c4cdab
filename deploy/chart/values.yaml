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
#   repair: {drain: true}
check: {}
#   profiles: {p5.48xlarge: {gpus: 8, pcie_width: 16}}
watch: []
#   - {name: llama, namespace: serving, selector: app=llama, url: "http://{ip}:8000", delete_pods: true}
power: {}
#   prometheus: http://prometheus.monitoring:9090
notify: []
#   - {kind: alertmanager, url: "http://alertmanager.monitoring:9093"}
savings: {}

remedy:
  # With enforce, a privileged Job resets or reboots a faulty node once it has no work. See docs/repair.md.
  # gate.commands.remedy takes its place.
  enabled: true

pages:
  # A Secret whose key `token` has 16 characters or more. With it, the Service has the pages and /metrics.
  tokenSecret: ""
  port: 9477
  # Where people open the pages, such as https://wattchdog.example.com. Alerts link to their runbooks there.
  publicUrl: ""

# For the Prometheus Operator, whose CRDs must be installed.
monitoring:
  # Scrapes /metrics with the pages' token, so it needs pages.tokenSecret.
  serviceMonitor:
    enabled: false
    interval: 30s
    # What your Prometheus selects by, such as {release: kube-prometheus-stack}.
    labels: {}
  # The rules of alerts.yml.
  prometheusRule:
    enabled: false
    labels: {}

# The load tests. deploy/examples/jobs.yaml has a Pod's spec for each of diagnostics, network and fabric.
jobs:
  namespace: "" # the release's
  # A Job takes all that its node has of this. auto is its GPUs, MIG slices or partitions, NVIDIA's or AMD's.
  resource: auto
  diagnostics: {}
  network: {}
  # nccl-tests on pairs of nodes. See docs/fabric.md.
  fabric: {}
  # Our own load test, from our own image, after any diagnostics above. See docs/burn.md.
  burn:
    enabled: false
    for: 2m
    # Further fields of its Pod, such as runtimeClassName, and of its container.
    pod: {}
    container: {}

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
  # A node that matches any one of these gets an agent. With none listed, every Linux node does.
  # Each is a label that the node has, or an expression as in a node affinity.
  nodeLabels:
    # NVIDIA's GPU Operator, GPU Feature Discovery and Node Feature Discovery
    - {key: nvidia.com/gpu.present, operator: In, values: ["true"]}
    - nvidia.com/gpu.product
    - feature.node.kubernetes.io/pci-10de.present
    - feature.node.kubernetes.io/pci-0300_10de.present
    - feature.node.kubernetes.io/pci-0302_10de.present
    # AMD's GPU Operator and node labeller
    - feature.node.kubernetes.io/amd-gpu
    - feature.node.kubernetes.io/amd-vgpu
    - amd.com/gpu.device-id
    # GKE
    - cloud.google.com/gke-accelerator
    # AKS. Its node auto-provisioning gives the count to every node.
    - kubernetes.azure.com/accelerator
    - {key: karpenter.azure.com/sku-gpu-count, operator: Gt, values: ["0"]}
    # EKS: Karpenter, Auto Mode, and the Cluster Autoscaler's label
    - karpenter.k8s.aws/instance-gpu-count
    - eks.amazonaws.com/instance-gpu-count
    - k8s.amazonaws.com/accelerator
    # EKS: a node group's nodes may have no GPU label at all, on Amazon Linux and on Bottlerocket.
    - key: node.kubernetes.io/instance-type
      operator: In
      values: [
        p3.2xlarge, p3.8xlarge, p3.16xlarge, p3dn.24xlarge, p4d.24xlarge, p4de.24xlarge, p5.4xlarge, p5.48xlarge,
        p5e.48xlarge, p5en.48xlarge, p6-b200.48xlarge, p6-b300.48xlarge, p6e-gb200.36xlarge, g4ad.xlarge,
        g4ad.2xlarge, g4ad.4xlarge, g4ad.8xlarge, g4ad.16xlarge, g4dn.xlarge, g4dn.2xlarge, g4dn.4xlarge,
        g4dn.8xlarge, g4dn.12xlarge, g4dn.16xlarge, g4dn.metal, g5.xlarge, g5.2xlarge, g5.4xlarge, g5.8xlarge,
        g5.12xlarge, g5.16xlarge, g5.24xlarge, g5.48xlarge, g5g.xlarge, g5g.2xlarge, g5g.4xlarge, g5g.8xlarge,
        g5g.16xlarge, g5g.metal, g6.xlarge, g6.2xlarge, g6.4xlarge, g6.8xlarge, g6.12xlarge, g6.16xlarge,
        g6.24xlarge, g6.48xlarge, g6e.xlarge, g6e.2xlarge, g6e.4xlarge, g6e.8xlarge, g6e.12xlarge, g6e.16xlarge,
        g6e.24xlarge, g6e.48xlarge, g6f.large, g6f.xlarge, g6f.2xlarge, g6f.4xlarge, gr6.4xlarge, gr6.8xlarge,
        gr6f.4xlarge, g7.2xlarge, g7.4xlarge, g7.8xlarge, g7.12xlarge, g7.24xlarge, g7.48xlarge, g7e.2xlarge,
        g7e.4xlarge, g7e.8xlarge, g7e.12xlarge, g7e.24xlarge, g7e.48xlarge]
  hostRoot: /
  # The host's folder whose free space a profile's disk_free_gib is about.
  disk: /
  url: "" # the release's Service
  hostNetwork: false
  priorityClassName: ""
  resources:
    requests: {cpu: 5m, memory: 32Mi}
