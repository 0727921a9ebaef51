# Without the operator, this prints a plain rule file:  sed '1,/^spec:/d' alerts.yaml
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: sketchcf
spec:
  groups:
    - name: sketchcf
      rules:
        - alert: SketchcfNoWorkers
          expr: absent(sketchcf_settled)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "No worker is being scraped."
            runbook: docs/monitoring.md#sketchcfnoworkers
        - alert: SketchcfWorkerDown
          expr: up{job=~".*sketchcf.*"} == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.instance }} does not answer scrapes."
            runbook: docs/monitoring.md#sketchcfworkerdown
        - alert: SketchcfWorkerNotReady
          expr: sketchcf_ready == 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.instance }} is still restoring or catching up."
            runbook: docs/monitoring.md#sketchcfworkernotready
        - alert: SketchcfShardDown
          # As the other shards see it, since pods that are gone leave no series.
          expr: max by (job, shard) (sketchcf_shard_up) == 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "Shard {{ $labels.shard }} has no ready worker, so all lists and queries wait."
            runbook: docs/monitoring.md#sketchcfsharddown
        - alert: SketchcfShardWithoutReplica
          expr: count by (job, shard) (sketchcf_shard_info{shards!="1"}) == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "Shard {{ $labels.shard }} has only one worker."
            runbook: docs/monitoring.md#sketchcfshardwithoutreplica
        - alert: SketchcfShardAnswersFailing
          expr: rate(sketchcf_shard_questions_total{outcome="failed"}[5m]) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.instance }} keeps failing to answer other shards."
            runbook: docs/monitoring.md#sketchcfshardanswersfailing
        - alert: SketchcfKafkaUnreachable
          expr: sketchcf_kafka_up == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.instance }} gets no answer from Kafka, or a partition is offline."
            runbook: docs/monitoring.md#sketchcfkafkaunreachable
        - alert: SketchcfTooFewReplicas
          expr: max by (job) (sketchcf_topics_short_of_replicas) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "Some topics would not outlast the loss of a broker."
            runbook: docs/monitoring.md#sketchcftoofewreplicas
        - alert: SketchcfEventsNotDeleted
          expr: max by (job) (sketchcf_event_deletion_failing) == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "Applied events stay in Kafka, those of erased users too."
            runbook: docs/monitoring.md#sketchcfeventsnotdeleted
        - alert: SketchcfRegistryUnreachable
          expr: sketchcf_decoder_up == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.instance }} waits for the Schema Registry."
            runbook: docs/monitoring.md#sketchcfregistryunreachable
        - alert: SketchcfFallingBehind
          expr: >-
            sum by (job, topic) (sketchcf_lag_records) > 10000
            and sum by (job, topic) (deriv(sketchcf_lag_records[10m])) >= 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "The backlog of {{ $labels.topic }} records is not shrinking."
            runbook: docs/monitoring.md#sketchcffallingbehind
        - alert: SketchcfListsStale
          # A backlog has an alert of its own. A long sweep is normal while it gets done, if it is the only one.
          expr: >-
            max by (job) (
              quantile_over_time(0.5, sketchcf_oldest_waiting_list_age_seconds[10m]) > 2
              unless (
                sketchcf_oldest_waiting_list_age_seconds > 600
                and sketchcf_lists_waiting < 0.95 * sketchcf_lists_waiting offset 5m
                and min_over_time(sketchcf_oldest_waiting_list_age_seconds[2h]) <= 2
              )
            )
            unless sum by (job) (avg_over_time(sketchcf_lag_records[10m])) > 10000
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "Lists keep waiting over 2 s for a change that concerns them."
            runbook: docs/monitoring.md#sketchcflistsstale
        - alert: SketchcfRejectingEvents
          expr: >-
            sum by (job) (rate(sketchcf_events_total{outcome="rejected"}[5m]))
            / sum by (job) (rate(sketchcf_events_total[5m])) > 0.01
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "Over 1% of the input is rejected."
            runbook: docs/monitoring.md#sketchcfrejectingevents
        - alert: SketchcfTransactionsFailing
          expr: increase(sketchcf_transaction_aborts_total[10m]) > 10
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.instance }} keeps repeating transactions."
            runbook: docs/monitoring.md#sketchcftransactionsfailing
        - alert: SketchcfApiSlow
          expr: >-
            histogram_quantile(0.99, sum by (job, le) (
            rate(sketchcf_api_request_duration_seconds_bucket{route=~"neighbors|recommend"}[5m]))) > 0.25
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "Over 1% of neighbors and recommend queries take more than 250 ms."
            runbook: docs/monitoring.md#sketchcfapislow
        - alert: SketchcfApiRefusing
          expr: >-
            sum by (job) (rate(sketchcf_api_request_duration_seconds_count{code=~"429|5.."}[5m]))
            / sum by (job) (rate(sketchcf_api_request_duration_seconds_count[5m])) > 0.05
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "Over 5% of queries get 429 or 5xx."
            runbook: docs/monitoring.md#sketchcfapirefusing
