# Values for the GPU Operator's chart. Without them the taint keeps the driver off the node, and the node
# never passes. Each list replaces the chart's own, so keep any tolerations that you have.
daemonsets:
  tolerations: &tolerations
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    - {key: health-check-NotStarted, operator: Exists, effect: NoSchedule}
    - {key: wattchdog/held, operator: Exists, effect: NoSchedule}
node-feature-discovery:
  worker:
    tolerations: *tolerations
