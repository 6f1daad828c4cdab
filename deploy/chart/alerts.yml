# For Prometheus. They expect the job to be named wattchdog. Replicas say the same, hence `max`.
# Their names and labels are those that [[notify]] sends, so Alertmanager keeps one of each.
# The service serves the runbooks. Replace http://127.0.0.1:9477 with the address of its pages, as the chart does.
groups:
  - name: wattchdog
    rules:
      - alert: WattchdogZombie
        expr: max by (subject) (wattchdog_alert{alert="Zombie"})
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.subject }} answers its health route and completes nothing."
          runbook_url: "http://127.0.0.1:9477/runbooks#zombie"
      - alert: WattchdogServerDown
        expr: max by (subject) (wattchdog_alert{alert="ServerDown"})
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.subject }} takes no connections."
          runbook_url: "http://127.0.0.1:9477/runbooks#serverdown"
      - alert: WattchdogNoProofOfLife
        expr: max by (subject) (wattchdog_alert{alert="NoProofOfLife"})
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subject }} has shown no life for too long. Run wattchdog status."
          runbook_url: "http://127.0.0.1:9477/runbooks#noproofoflife"
      - alert: WattchdogProbeBlind
        expr: max by (subject) (wattchdog_alert{alert="ProbeBlind"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The probe says nothing of {{ $labels.subject }}, so it would not be restored."
          runbook_url: "http://127.0.0.1:9477/runbooks#probeblind"
      - alert: WattchdogBudgetSpent
        expr: max by (subject) (wattchdog_alert{alert="BudgetSpent"})
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.subject }} has spent its budget, and needs more."
          runbook_url: "http://127.0.0.1:9477/runbooks#budgetspent"
      - alert: WattchdogGaveUp
        expr: max by (subject) (wattchdog_alert{alert="GaveUp"})
        labels: {severity: critical}
        annotations:
          summary: "Restores did not help {{ $labels.subject }}, and are off until it is armed."
          runbook_url: "http://127.0.0.1:9477/runbooks#gaveup"
      - alert: WattchdogLongStandDown
        expr: max by (subject) (wattchdog_alert{alert="LongStandDown"})
        labels: {severity: warning}
        annotations:
          summary: "{{ or $labels.subject `The fleet` }} has been disarmed for over 4 hours."
          runbook_url: "http://127.0.0.1:9477/runbooks#longstanddown"
      - alert: WattchdogBreakerTripped
        expr: max by (subject) (wattchdog_alert{alert="BreakerTripped"})
        labels: {severity: critical}
        annotations:
          summary: "The breaker of {{ $labels.subject }} has tripped, and waits for an operator."
          runbook_url: "http://127.0.0.1:9477/runbooks#breakertripped"
      - alert: WattchdogGpuFault
        expr: max by (subject) (wattchdog_alert{alert="GpuFault"})
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.subject }} has a GPU fault. Run wattchdog status."
          runbook_url: "http://127.0.0.1:9477/runbooks#gpufault"
      - alert: WattchdogGpuCondemned
        expr: max by (subject) (wattchdog_alert{alert="GpuCondemned"})
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.subject }} has a condemned GPU. Run wattchdog status."
          runbook_url: "http://127.0.0.1:9477/runbooks#gpucondemned"
      - alert: WattchdogNodeTerminated
        expr: max by (subject) (wattchdog_alert{alert="NodeTerminated"})
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subject }} has been terminated by the gate. Run wattchdog status."
          runbook_url: "http://127.0.0.1:9477/runbooks#nodeterminated"
      - alert: WattchdogAgentGone
        expr: max by (subject) (wattchdog_alert{alert="AgentGone"})
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subject }} has lost its agent, so a fault would go unseen. Run wattchdog status."
          runbook_url: "http://127.0.0.1:9477/runbooks#agentgone"
      - alert: WattchdogNodeUnverified
        expr: max by (subject) (wattchdog_alert{alert="NodeUnverified"})
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subject }} has given its checks no verdict. Run wattchdog status."
          runbook_url: "http://127.0.0.1:9477/runbooks#nodeunverified"
      - alert: WattchdogNodeStranded
        expr: max by (subject) (wattchdog_alert{alert="NodeStranded"})
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subject }} has a taint that the gate will not take off. Run wattchdog status."
          runbook_url: "http://127.0.0.1:9477/runbooks#nodestranded"
      - alert: WattchdogAbandonedGpus
        expr: max by (subject) (wattchdog_alert{alert="AbandonedGpus"})
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subject }} holds GPUs that it has not used for days. Run wattchdog usage."
          runbook_url: "http://127.0.0.1:9477/runbooks#abandonedgpus"
      - alert: WattchdogQuiet
        expr: absent(up{job="wattchdog"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No wattchdog answers, so nothing is restored and new nodes wait."
          runbook_url: "http://127.0.0.1:9477/runbooks#quiet"
      - alert: WattchdogWatcherDied
        expr: max by (subject) (wattchdog_alert{alert="WatcherDied"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A watcher or a gate has died or stalled, and no other has taken over."
          runbook_url: "http://127.0.0.1:9477/runbooks#watcherdied"
      - alert: WattchdogStoreDown
        expr: max by (subject) (wattchdog_alert{alert="StoreDown"})
        labels: {severity: critical}
        annotations:
          summary: "wattchdog on {{ $labels.subject }} cannot use its store, so it restores nothing."
          runbook_url: "http://127.0.0.1:9477/runbooks#storedown"
      - alert: WattchdogUnhealthy
        expr: max by (instance) (wattchdog_loop_stuck == 1 or 1 - wattchdog_store_up == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a loop that is stuck, or cannot write to its store."
          runbook_url: "http://127.0.0.1:9477/runbooks#unhealthy"
      - alert: WattchdogNotificationsWaiting
        expr: max by (receiver) (wattchdog_notifications_waiting) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.receiver }} is not taking notifications."
          runbook_url: "http://127.0.0.1:9477/runbooks#notificationswaiting"
