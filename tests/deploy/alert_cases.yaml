# For `promtool test rules`. A point a minute; each case says which alerts have fired by minute 40.
healthy:
  up{job="sketchcf"}: 1x40
  sketchcf_ready: 0x10 1x29
  sketchcf_kafka_up: 1x37 0x2
  sketchcf_decoder_up: 1x40
  sketchcf_event_deletion_failing: 0x30 1x2 0x6
  sketchcf_topics_short_of_replicas: 0x40
  sketchcf_lag_records{topic="input"}: 200x40
  sketchcf_oldest_waiting_list_age_seconds: 0.4x9 8 1.5x18 3 3 0.4x8
  sketchcf_lists_waiting: 50x40
  sketchcf_events_total{outcome="accepted"}: 0+1000x40
  sketchcf_events_total{outcome="rejected"}: 0+1x40
  sketchcf_transaction_aborts_total: 0x30 3x9
  sketchcf_api_request_duration_seconds_count{code="200"}: 0+1000x40
  sketchcf_api_request_duration_seconds_count{code="503"}: 0+1x40
  sketchcf_api_request_duration_seconds_bucket{route="neighbors",le="0.25"}: 0+1000x40
  sketchcf_api_request_duration_seconds_bucket{route="neighbors",le="1"}: 0+1001x40
  sketchcf_api_request_duration_seconds_bucket{route="neighbors",le="+Inf"}: 0+1001x40
  sketchcf_settled: 0x40
  sketchcf_shard_info{instance="a",shard="0",shards="2"}: 1x40
  sketchcf_shard_info{instance="b",shard="1",shards="2"}: 1x40
  sketchcf_shard_info{instance="c",shard="0",shards="2"}: 1x40
  sketchcf_shard_info{instance="d",shard="1",shards="2"}: 1x40
  sketchcf_shard_up{instance="a",shard="1"}: 1x40
  sketchcf_shard_up{instance="b",shard="0"}: 1x40
  sketchcf_shard_up{instance="c",shard="1"}: 1x40
  sketchcf_shard_up{instance="d",shard="0"}: 1x40
  sketchcf_shard_questions_total{outcome="repeated"}: 0+100x40
  sketchcf_shard_questions_total{outcome="failed"}: 0x10 1x29
# What differs from the healthy series, where no alert may fire.
harmless:
  a replica that is away for ten minutes:
    sketchcf_shard_info{instance="d",shard="1",shards="2"}: 1x10 stale _x9 1x19
    sketchcf_shard_up{instance="d",shard="0"}: 1x10 stale _x9 0 1x18
  one worker who does not hear a shard that the others hear:
    sketchcf_shard_up{instance="a",shard="1"}: 0x40
  a single worker of a deployment without shards:
    sketchcf_shard_info{job="other",shard="0",shards="1"}: 1x40
  a backfill that is being worked off:
    sketchcf_lag_records{topic="input"}: 9000000-100000x40
    sketchcf_oldest_waiting_list_age_seconds: 0+60x40
    sketchcf_lists_waiting: 0+10000x40
  a backlog and the sweep after it:
    sketchcf_lag_records{topic="input"}: 2000000-100000x19 200x20
    sketchcf_oldest_waiting_list_age_seconds: 0+60x32 0.4x7
    sketchcf_lists_waiting: 0+50000x20 950000-80000x11 50x7
  a sweep of nine minutes after a restart:
    sketchcf_oldest_waiting_list_age_seconds: 0.4x9 60+60x8 0.4x21
    sketchcf_lists_waiting: 50x9 900000-100000x8 50x21
  a sweep of over half an hour:
    sketchcf_oldest_waiting_list_age_seconds: 0.4x2 60+60x37
    sketchcf_lists_waiting: 50x2 5000000-100000x37
# The same, under the one alert that must fire.
faults:
  SketchcfNoWorkers:
    sketchcf_settled: 0x10 stale
  SketchcfWorkerDown:
    up{job="sketchcf"}: 1x20 0x19
  SketchcfWorkerNotReady:
    sketchcf_ready: 0x40
  SketchcfShardDown, with all its pods gone:
    sketchcf_shard_info{instance="b",shard="1",shards="2"}: 1x35 stale
    sketchcf_shard_info{instance="d",shard="1",shards="2"}: 1x35 stale
    sketchcf_shard_up{instance="b",shard="0"}: 1x35 stale
    sketchcf_shard_up{instance="d",shard="0"}: 1x35 stale
    sketchcf_shard_up{instance="a",shard="1"}: 1x35 0x4
    sketchcf_shard_up{instance="c",shard="1"}: 1x35 0x4
  SketchcfShardWithoutReplica:
    sketchcf_shard_info{instance="d",shard="1",shards="2"}: 1x10 stale
    sketchcf_shard_up{instance="d",shard="0"}: 1x10 stale
  SketchcfShardAnswersFailing:
    sketchcf_shard_questions_total{outcome="failed"}: 0+1x40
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
  SketchcfListsStale, always a little:
    sketchcf_oldest_waiting_list_age_seconds: 3x40
  SketchcfListsStale, by one sweep after another:
    sketchcf_oldest_waiting_list_age_seconds: 1+60x9 1+60x9 1+60x9 1+60x9 1
    sketchcf_lists_waiting: 1000000-100000x9 1000000-100000x9 1000000-100000x9 1000000-100000x9 1000000
  SketchcfListsStale, by long sweeps that never leave the lists current:
    sketchcf_oldest_waiting_list_age_seconds: 700+60x11 700+60x11 700+60x11 700+60x4
    sketchcf_lists_waiting: 1200000-100000x11 1200000-100000x11 1200000-100000x11 1200000-100000x4
  SketchcfListsStale, by a sweep that is stuck:
    sketchcf_oldest_waiting_list_age_seconds: 0+60x40
    sketchcf_lists_waiting: 1000000x40
  SketchcfRejectingEvents:
    sketchcf_events_total{outcome="rejected"}: 0+50x40
  SketchcfTransactionsFailing:
    sketchcf_transaction_aborts_total: 0+3x40
  SketchcfApiSlow:
    sketchcf_api_request_duration_seconds_bucket{route="neighbors",le="0.25"}: 0+900x40
  SketchcfApiRefusing:
    sketchcf_api_request_duration_seconds_count{code="503"}: 0+200x40
