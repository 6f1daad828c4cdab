# A part of an AKS cluster's ARM template, written as YAML. It gives the taint to the GPU pool alone.
#
# Not `nodeTaints` or `--node-taints`: AKS refuses to let Kubernetes remove those, so no node would be admitted.
#
# WARNING: `az aks update --node-init-taints` sets the same field on EVERY pool. A node without GPUs never passes,
# so new nodes of the system pool would keep the taint.
#
# Initialization taints are a preview: register the feature NodeInitializationTaintsPreview first. AKS puts them
# back when it upgrades a node, which is then tested again. With node auto-provisioning, use karpenter.yaml.
type: Microsoft.ContainerService/managedClusters
properties:
  agentPoolProfiles:
    - name: gpu
      vmSize: Standard_ND96isr_H100_v5
      nodeInitializationTaints:
        - health-check-NotStarted=true:NoSchedule
