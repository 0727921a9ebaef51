# For `promtool test rules`. A point a minute; each case says which alerts fire at minute 40.
healthy:
  up{job="sketchcf"}: 1x40
  sketchcf_ready: 0x10 1x29
  sketchcf_kafka_up: 1x37 0x2
  sketchcf_decoder_up: 1x40
  sketchcf_event_deletion_failing: 0x30 1x2 0x6
  sketchcf_topics_short_of_replicas: 0x40
  sketchcf_lag_records{topic="input"}: 9000000-100000x40 # a backfill that is being worked off
  sketchcf_oldest_waiting_list_age_seconds: 120x40
  sketchcf_events_total{outcome="accepted"}: 0+1000x40
  sketchcf_events_total{outcome="rejected"}: 0+1x40
  sketchcf_transaction_aborts_total: 0x30 3x9
  sketchcf_api_request_duration_seconds_count{code="200"}: 0+1000x40
  sketchcf_api_request_duration_seconds_count{code="503"}: 0+1x40
  sketchcf_api_request_duration_seconds_bucket{route="neighbors",le="0.25"}: 0+1000x40
  sketchcf_api_request_duration_seconds_bucket{route="neighbors",le="1"}: 0+1001x40
  sketchcf_api_request_duration_seconds_bucket{route="neighbors",le="+Inf"}: 0+1001x40
  sketchcf_settled: 0x40
# What differs from the healthy series, under the one alert that must fire.
faults:
  SketchcfNoWorkers:
    sketchcf_settled: 0x10 stale
  SketchcfWorkerDown:
    up{job="sketchcf"}: 1x20 0x19
  SketchcfWorkerNotReady:
    sketchcf_ready: 0x40
  SketchcfKafkaUnreachable:
    sketchcf_kafka_up: 1x20 0x19
  SketchcfTooFewReplicas:
    sketchcf_topics_short_of_replicas: 5x40
  SketchcfEventsNotDeleted:
    sketchcf_event_deletion_failing: 1x40
  SketchcfRegistryUnreachable:
    sketchcf_decoder_up: 1x20 0x19
  SketchcfFallingBehind:
    sketchcf_lag_records{topic="input"}: 0+5000x40
  SketchcfListsStale:
    sketchcf_oldest_waiting_list_age_seconds: 0+60x40
  SketchcfRejectingEvents:
    sketchcf_events_total{outcome="rejected"}: 0+50x40
  SketchcfTransactionsFailing:
    sketchcf_transaction_aborts_total: 0+3x40
  SketchcfApiSlow:
    sketchcf_api_request_duration_seconds_bucket{route="neighbors",le="0.25"}: 0+900x40
  SketchcfApiRefusing:
    sketchcf_api_request_duration_seconds_count{code="503"}: 0+200x40
