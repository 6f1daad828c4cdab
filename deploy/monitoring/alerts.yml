# For Prometheus. They expect the job to be named wattchdog. Replicas say the same, hence `max`.
# Their names and labels are those that [[notify]] sends, so Alertmanager keeps one of each.
groups:
  - name: wattchdog
    rules:
      - alert: WattchdogZombie
        expr: max by (subject) (wattchdog_alert{alert="Zombie"})
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.subject }} answers its health route and completes nothing."
      - alert: WattchdogServerDown
        expr: max by (subject) (wattchdog_alert{alert="ServerDown"})
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.subject }} takes no connections."
      - alert: WattchdogNoProofOfLife
        expr: max by (subject) (wattchdog_alert{alert="NoProofOfLife"})
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subject }} has shown no life for too long. Run wattchdog status."
      - alert: WattchdogProbeBlind
        expr: max by (subject) (wattchdog_alert{alert="ProbeBlind"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The probe says nothing of {{ $labels.subject }}, so it would not be restored."
      - alert: WattchdogBudgetSpent
        expr: max by (subject) (wattchdog_alert{alert="BudgetSpent"})
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.subject }} has spent its budget, and needs more."
      - alert: WattchdogGaveUp
        expr: max by (subject) (wattchdog_alert{alert="GaveUp"})
        labels: {severity: critical}
        annotations:
          summary: "Restores did not help {{ $labels.subject }}, and are off until it is armed."
      - alert: WattchdogLongStandDown
        expr: max by (subject) (wattchdog_alert{alert="LongStandDown"})
        labels: {severity: warning}
        annotations:
          summary: "{{ or $labels.subject `The fleet` }} has been disarmed for over 4 hours."
      - alert: WattchdogBreakerTripped
        expr: max by (subject) (wattchdog_alert{alert="BreakerTripped"})
        labels: {severity: critical}
        annotations:
          summary: "The breaker of {{ $labels.subject }} has tripped, and waits for an operator."
      - alert: WattchdogGpuFault
        expr: max by (subject) (wattchdog_alert{alert="GpuFault"})
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.subject }} has a GPU fault. Run wattchdog status."
      - alert: WattchdogGpuCondemned
        expr: max by (subject) (wattchdog_alert{alert="GpuCondemned"})
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.subject }} has a condemned GPU. Run wattchdog status."
      - alert: WattchdogNodeTerminated
        expr: max by (subject) (wattchdog_alert{alert="NodeTerminated"})
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subject }} has been terminated by the gate. Run wattchdog status."
      - alert: WattchdogAgentGone
        expr: max by (subject) (wattchdog_alert{alert="AgentGone"})
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subject }} has lost its agent, so a fault would go unseen. Run wattchdog status."
      - alert: WattchdogNodeUnverified
        expr: max by (subject) (wattchdog_alert{alert="NodeUnverified"})
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subject }} has given its checks no verdict. Run wattchdog status."
      - alert: WattchdogNodeStranded
        expr: max by (subject) (wattchdog_alert{alert="NodeStranded"})
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subject }} has a taint that the gate will not take off. Run wattchdog status."
      - alert: WattchdogAbandonedGpus
        expr: max by (subject) (wattchdog_alert{alert="AbandonedGpus"})
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subject }} holds GPUs that it has not used for days. Run wattchdog usage."
      - alert: WattchdogQuiet
        expr: absent(up{job="wattchdog"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No wattchdog answers, so nothing is restored and new nodes wait."
      - alert: WattchdogWatcherDied
        expr: max by (subject) (wattchdog_alert{alert="WatcherDied"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A watcher or a gate has died or stalled, and no other has taken over."
      - alert: WattchdogStoreDown
        expr: max by (subject) (wattchdog_alert{alert="StoreDown"})
        labels: {severity: critical}
        annotations:
          summary: "wattchdog on {{ $labels.subject }} cannot use its store, so it restores nothing."
      - alert: WattchdogUnhealthy
        expr: max by (instance) (wattchdog_loop_stuck == 1 or 1 - wattchdog_store_up == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a loop that is stuck, or cannot write to its store."
      - alert: WattchdogNotificationsWaiting
        expr: max by (receiver) (wattchdog_notifications_waiting) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.receiver }} is not taking notifications."
