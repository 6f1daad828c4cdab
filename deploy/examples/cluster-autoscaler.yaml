# Values for the Cluster Autoscaler's chart. The node group's own template has the first taint.
extraArgs:
  # A node with it is capacity on its way. Without this line, no pod seems to fit a new node.
  startup-taint: health-check-NotStarted
  status-taint: wattchdog/held
  # Longer than a boot, the driver and all the phases together.
  max-node-provision-time: 45m
  scale-down-unready-time: 45m
  # A tainted node counts as on its way for its first 15 minutes, with or without the second taint, and then
  # as unready. Where your release has this flag, set it above the time that a good node takes to pass.
  # max-node-startup-time: 30m
