# Values for the chart of AMD's GPU Operator. Without them the taint keeps the labels, the driver and the device
# plugin off the node, and the node never passes. Each list replaces the chart's own, so keep any that you have.
#
# An upgrade changes the default DeviceConfig only with crds.defaultCR.upgrade=true. A DeviceConfig of your own
# needs the same three lists.
deviceConfig:
  spec:
    driver:
      # Not amd-dcm: the device plugin must restart when the cards are partitioned.
      tolerations: &tolerations
        - {key: health-check-NotStarted, operator: Exists, effect: NoSchedule}
        - {key: wattchdog/held, operator: Exists, effect: NoSchedule}
    devicePlugin:
      devicePluginTolerations: *tolerations
      nodeLabellerTolerations: *tolerations
node-feature-discovery:
  worker:
    tolerations:
      - {key: amd-dcm, operator: Equal, value: up, effect: NoExecute}
      - {key: amd-gpu-unhealthy, operator: Exists, effect: NoSchedule}
      - {key: health-check-NotStarted, operator: Exists, effect: NoSchedule}
      - {key: wattchdog/held, operator: Exists, effect: NoSchedule}
