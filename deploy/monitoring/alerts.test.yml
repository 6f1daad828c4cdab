# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'wattchdog_alert{alert="Zombie",subject="a",instance="x"}', values: _ _ 1x20}
      - {series: 'wattchdog_alert{alert="Zombie",subject="a",instance="y"}', values: _ _ 1x20}
    alert_rule_test:
      - {alertname: WattchdogZombie, eval_time: 1m}
      - alertname: WattchdogZombie
        eval_time: 20m
        exp_alerts:
          - exp_labels: {subject: a, severity: critical}
            exp_annotations:
              summary: "a answers its health route and completes nothing."
              runbook_url: "http://127.0.0.1:9477/runbooks#zombie"
  - interval: 1m
    input_series:
      - {series: 'wattchdog_alert{alert="ProbeBlind",subject="a",instance="x"}', values: _ _ 1x20}
      - {series: 'wattchdog_alert{alert="ProbeBlind",subject="a",instance="y"}', values: _ _ 1x20}
    alert_rule_test:
      - {alertname: WattchdogProbeBlind, eval_time: 10m}
      - alertname: WattchdogProbeBlind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {subject: a, severity: warning}
            exp_annotations:
              summary: "The probe says nothing of a, so it would not be restored."
              runbook_url: "http://127.0.0.1:9477/runbooks#probeblind"
  - interval: 1m
    input_series:
      - {series: 'wattchdog_alert{alert="BudgetSpent",subject="a",instance="x"}', values: _ _ 1x20}
      - {series: 'wattchdog_alert{alert="BudgetSpent",subject="a",instance="y"}', values: _ _ 1x20}
    alert_rule_test:
      - {alertname: WattchdogBudgetSpent, eval_time: 1m}
      - alertname: WattchdogBudgetSpent
        eval_time: 20m
        exp_alerts:
          - exp_labels: {subject: a, severity: critical}
            exp_annotations:
              summary: "a has spent its budget, and needs more."
              runbook_url: "http://127.0.0.1:9477/runbooks#budgetspent"
  - interval: 1m
    input_series:
      - {series: 'wattchdog_alert{alert="GaveUp",subject="a",instance="x"}', values: _ _ 1x20}
      - {series: 'wattchdog_alert{alert="GaveUp",subject="a",instance="y"}', values: _ _ 1x20}
    alert_rule_test:
      - {alertname: WattchdogGaveUp, eval_time: 1m}
      - alertname: WattchdogGaveUp
        eval_time: 20m
        exp_alerts:
          - exp_labels: {subject: a, severity: critical}
            exp_annotations:
              summary: "Restores did not help a, and are off until it is armed."
              runbook_url: "http://127.0.0.1:9477/runbooks#gaveup"
  - interval: 1m
    input_series:
      - {series: 'wattchdog_alert{alert="LongStandDown"}', values: _x245 1x10}
    alert_rule_test:
      - {alertname: WattchdogLongStandDown, eval_time: 4h}
      - alertname: WattchdogLongStandDown
        eval_time: 250m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The fleet has been disarmed for over 4 hours."
              runbook_url: "http://127.0.0.1:9477/runbooks#longstanddown"
  - interval: 1m
    input_series:
      - {series: 'wattchdog_alert{alert="BreakerTripped",subject="gate"}', values: _ _ 1 1}
    alert_rule_test:
      - {alertname: WattchdogBreakerTripped, eval_time: 1m}
      - alertname: WattchdogBreakerTripped
        eval_time: 3m
        exp_alerts:
          - exp_labels: {subject: gate, severity: critical}
            exp_annotations:
              summary: "The breaker of gate has tripped, and waits for an operator."
              runbook_url: "http://127.0.0.1:9477/runbooks#breakertripped"
  - interval: 1m
    input_series:
      - {series: 'up{job="wattchdog",instance="x"}', values: 0x30}
      - {series: 'up{job="wattchdog",instance="y"}', values: 1x10 0x20}
    alert_rule_test:
      - {alertname: WattchdogQuiet, eval_time: 12m}
      - alertname: WattchdogQuiet
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No wattchdog answers, so nothing is restored and new nodes wait."
              runbook_url: "http://127.0.0.1:9477/runbooks#quiet"
  - interval: 1m
    input_series:
      - {series: 'wattchdog_alert{alert="WatcherDied"}', values: 1x10}
    alert_rule_test:
      - {alertname: WattchdogWatcherDied, eval_time: 2m}
      - alertname: WattchdogWatcherDied
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "A watcher or a gate has died or stalled, and no other has taken over."
              runbook_url: "http://127.0.0.1:9477/runbooks#watcherdied"
  - interval: 1m
    input_series:
      - {series: 'wattchdog_notifications_waiting{receiver="slack"}', values: 2x30}
    alert_rule_test:
      - {alertname: WattchdogNotificationsWaiting, eval_time: 10m}
      - alertname: WattchdogNotificationsWaiting
        eval_time: 20m
        exp_alerts:
          - exp_labels: {receiver: slack, severity: warning}
            exp_annotations:
              summary: "slack is not taking notifications."
              runbook_url: "http://127.0.0.1:9477/runbooks#notificationswaiting"
  - interval: 1m
    input_series:
      - {series: 'wattchdog_alert{alert="GpuFault",subject="gpu-0"}', values: 1x10}
      - {series: 'wattchdog_alert{alert="GpuCondemned",subject="gpu-1"}', values: 1x10}
      - {series: 'wattchdog_alert{alert="NodeTerminated",subject="gpu-2"}', values: 1x10}
      - {series: 'wattchdog_alert{alert="AgentGone",subject="gpu-3"}', values: 1x10}
      - {series: 'wattchdog_alert{alert="NodeUnverified",subject="gpu-4"}', values: 1x10}
      - {series: 'wattchdog_alert{alert="NodeStranded",subject="gpu-5"}', values: 1x10}
      - {series: 'wattchdog_alert{alert="AbandonedGpus",subject="lab/notebook"}', values: 1x10}
    alert_rule_test:
      - alertname: WattchdogGpuFault
        eval_time: 1m
        exp_alerts:
          - exp_labels: {subject: gpu-0, severity: critical}
            exp_annotations:
              summary: "gpu-0 has a GPU fault. Run wattchdog status."
              runbook_url: "http://127.0.0.1:9477/runbooks#gpufault"
      - alertname: WattchdogGpuCondemned
        eval_time: 1m
        exp_alerts:
          - exp_labels: {subject: gpu-1, severity: critical}
            exp_annotations:
              summary: "gpu-1 has a condemned GPU. Run wattchdog status."
              runbook_url: "http://127.0.0.1:9477/runbooks#gpucondemned"
      - alertname: WattchdogNodeTerminated
        eval_time: 1m
        exp_alerts:
          - exp_labels: {subject: gpu-2, severity: warning}
            exp_annotations:
              summary: "gpu-2 has been terminated by the gate. Run wattchdog status."
              runbook_url: "http://127.0.0.1:9477/runbooks#nodeterminated"
      - alertname: WattchdogAgentGone
        eval_time: 1m
        exp_alerts:
          - exp_labels: {subject: gpu-3, severity: warning}
            exp_annotations:
              summary: "gpu-3 has lost its agent, so a fault would go unseen. Run wattchdog status."
              runbook_url: "http://127.0.0.1:9477/runbooks#agentgone"
      - alertname: WattchdogNodeUnverified
        eval_time: 1m
        exp_alerts:
          - exp_labels: {subject: gpu-4, severity: warning}
            exp_annotations:
              summary: "gpu-4 has given its checks no verdict. Run wattchdog status."
              runbook_url: "http://127.0.0.1:9477/runbooks#nodeunverified"
      - alertname: WattchdogNodeStranded
        eval_time: 1m
        exp_alerts:
          - exp_labels: {subject: gpu-5, severity: warning}
            exp_annotations:
              summary: "gpu-5 has a taint that the gate will not take off. Run wattchdog status."
              runbook_url: "http://127.0.0.1:9477/runbooks#nodestranded"
      - alertname: WattchdogAbandonedGpus
        eval_time: 1m
        exp_alerts:
          - exp_labels: {subject: lab/notebook, severity: warning}
            exp_annotations:
              summary: "lab/notebook holds GPUs that it has not used for days. Run wattchdog usage."
              runbook_url: "http://127.0.0.1:9477/runbooks#abandonedgpus"
  - interval: 1m
    input_series:
      - {series: 'wattchdog_alert{alert="ServerDown",subject="a",instance="x"}', values: 1x9}
      - {series: 'wattchdog_alert{alert="NoProofOfLife",subject="b",instance="x"}', values: 1x9}
      - {series: 'wattchdog_alert{alert="StoreDown",subject="host",instance="x"}', values: 1x9}
      - {series: 'wattchdog_store_up{instance="x"}', values: 0x9}
      - {series: 'wattchdog_loop_stuck{instance="x"}', values: 0x9}
      - {series: 'wattchdog_store_up{instance="y"}', values: 1x9}
      - {series: 'wattchdog_loop_stuck{instance="y"}', values: 1x9}
      - {series: 'wattchdog_store_up{instance="z"}', values: 1x9}
      - {series: 'wattchdog_loop_stuck{instance="z"}', values: 0x9}
    alert_rule_test:
      - alertname: WattchdogServerDown
        eval_time: 1m
        exp_alerts:
          - exp_labels: {subject: a, severity: critical}
            exp_annotations:
              summary: "a takes no connections."
              runbook_url: "http://127.0.0.1:9477/runbooks#serverdown"
      - alertname: WattchdogNoProofOfLife
        eval_time: 1m
        exp_alerts:
          - exp_labels: {subject: b, severity: warning}
            exp_annotations:
              summary: "b has shown no life for too long. Run wattchdog status."
              runbook_url: "http://127.0.0.1:9477/runbooks#noproofoflife"
      - alertname: WattchdogStoreDown
        eval_time: 1m
        exp_alerts:
          - exp_labels: {subject: host, severity: critical}
            exp_annotations:
              summary: "wattchdog on host cannot use its store, so it restores nothing."
              runbook_url: "http://127.0.0.1:9477/runbooks#storedown"
      - {alertname: WattchdogUnhealthy, eval_time: 4m}
      - alertname: WattchdogUnhealthy
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: x, severity: warning}
            exp_annotations:
              summary: "x has a loop that is stuck, or cannot write to its store."
              runbook_url: "http://127.0.0.1:9477/runbooks#unhealthy"
          - exp_labels: {instance: y, severity: warning}
            exp_annotations:
              summary: "y has a loop that is stuck, or cannot write to its store."
              runbook_url: "http://127.0.0.1:9477/runbooks#unhealthy"
