groups:
  - name: loadline
    rules:
      # `increase` misses a counter's first step, so a series that did not exist ten minutes ago counts too.
      - alert: LoadlineRunsLost
        expr: >-
          sum by (caller) (increase(loadline_runs_total{phase="Lost"}[10m]) > 0
          or (loadline_runs_total{phase="Lost"} unless loadline_runs_total offset 10m))
        labels: {severity: warning}
        annotations:
          summary: Runs in {{ $labels.caller }} were lost, and their code may have run.
      - alert: LoadlineRunsRefused
        expr: sum by (caller, reason) (increase(loadline_refusals_total{reason!="Cancelled"}[10m])) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Runs in {{ $labels.caller }} keep being refused with {{ $labels.reason }}.
      - alert: LoadlinePoolEmpty
        expr: >-
          sum by (tier, runtime) (loadline_pool_sandboxes{state="idle"}) == 0
          and sum by (tier, runtime) (loadline_pool_warm_target) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.runtime }} pool at {{ $labels.tier }} has no warm sandbox, so each run waits for a pod.
      - alert: LoadlinePoolFailing
        expr: max by (tier, runtime) (loadline_pool_failing) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.runtime }} pool at {{ $labels.tier }} cannot open sandboxes. The operator's log says why.
      - alert: LoadlineRecordRejected
        expr: increase(loadline_attestations_total{outcome="rejected"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: The attester found a record that fails its checks, and left it unsigned.
