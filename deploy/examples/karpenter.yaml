# A part of a NodePool, of Karpenter or of EKS Auto Mode.
# Use it with the chart's gate.terminate_with: delete-node.
#
# WARNING: adding this to a pool that has nodes makes Karpenter REPLACE them all, as they have then drifted
# from their template. Make a new pool, or first give the pool a disruption budget of 0 for Drifted.
spec:
  template:
    spec:
      # Not `taints`, which pods would have to tolerate.
      startupTaints:
        - {key: health-check-NotStarted, effect: NoSchedule}
