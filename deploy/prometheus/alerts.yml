groups:
  - name: slatepace
    rules:
      - alert: SlatepaceWorkerNotReady
        expr: slatepace_ready == 0
        for: 10m
        annotations:
          summary: "{{ $labels.instance }} has not served for 10 minutes"
      - alert: SlatepaceWorkerDown
        # Any target that has been a worker, whatever its job is called.
        expr: up == 0 and on (job, instance) last_over_time(slatepace_ready[1d])
        for: 10m
        annotations:
          summary: "{{ $labels.instance }} has not been reached for 10 minutes"
      - alert: SlatepaceNoWorker
        expr: absent(slatepace_ready)
        for: 10m
        annotations:
          summary: No worker has been reached for 10 minutes
      - alert: SlatepaceSlowAnswers
        expr: histogram_quantile(0.99, sum by (le) (rate(slatepace_answer_seconds_bucket[5m]))) > 0.2
        for: 10m
        annotations:
          summary: One answer in a hundred takes over 200 ms
      - alert: SlatepaceStaleAnswers
        expr: sum(rate(slatepace_answers_total{degraded="stale"}[5m])) > 0
        for: 5m
        annotations:
          summary: Requests wait so long that they get the cheap answer
      - alert: SlatepaceQuotaMissed
        expr: |
          sum by (surface, quota) (rate(slatepace_quota_outcomes_total{met="false"}[15m]))
            / sum by (surface, quota) (rate(slatepace_quota_outcomes_total[15m])) > 0.05
        for: 15m
        annotations:
          summary: "Over 5% of slates miss the quota {{ $labels.quota }}"
      - alert: SlatepaceDeadLetters
        expr: sum by (topic) (increase(slatepace_dead_letters_total[15m])) > 0
        annotations:
          summary: "Messages on {{ $labels.topic }} are being refused"
      - alert: SlatepaceFrontsFailing
        expr: sum(increase(slatepace_fronts_built_total{outcome="failed"}[30m])) > 0
        annotations:
          summary: A front could not be built, so an older one is in use
      - alert: SlatepaceModelRefused
        expr: sum(increase(slatepace_model_reloads_total{outcome="refused"}[30m])) > 0
        annotations:
          summary: A new model file was refused, so the last good one is in use
