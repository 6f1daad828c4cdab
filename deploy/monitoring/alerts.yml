# For Prometheus. They expect the job to be named wattchdog. Every replica says the same, hence `max`.
groups:
  - name: wattchdog
    rules:
      - alert: WattchdogZombie
        expr: max by (subject) (wattchdog_alert{alert="Zombie"})
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.subject }} answers its health route and completes nothing."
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
        expr: max by (scope) (wattchdog_stand_down_age_seconds) > 4 * 3600
        labels: {severity: warning}
        annotations:
          summary: "A stand-down ({{ $labels.scope }}) has lasted over 4 hours."
      - alert: WattchdogBreakerTripped
        expr: max by (gate) (wattchdog_gate_breaker_tripped) == 1
        labels: {severity: critical}
        annotations:
          summary: "The breaker of {{ $labels.gate }} has tripped, and waits for an operator."
      - alert: WattchdogQuiet
        expr: absent(up{job="wattchdog"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No wattchdog answers, so nothing is restored and new nodes wait."
      - alert: WattchdogWatcherDied
        expr: max(wattchdog_alert{alert="WatcherDied"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A watcher or a gate has died, and no other has taken over."
      - alert: WattchdogNotificationsWaiting
        expr: max by (receiver) (wattchdog_notifications_waiting) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.receiver }} is not taking notifications."
