# promtool test rules alerts.test.yml
# Each rule has a time at which it must not fire yet, and most have a healthy series that must never fire.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="tracker",instance="a"}', values: 1x4 0x20}
      - {series: 'up{job="tracker",instance="b"}', values: 1x25}
    alert_rule_test:
      - {alertname: TrackerDown, eval_time: 5m}
      - alertname: TrackerDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: tracker, instance: a, severity: critical}
            exp_annotations: {summary: "Prometheus cannot scrape the tracker. Check that it runs, and the token."}

  - interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x5}
    alert_rule_test:
      - alertname: TrackerDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: tracker, severity: critical}
            exp_annotations: {summary: "Prometheus cannot scrape the tracker. Check that it runs, and the token."}

  - interval: 1m
    input_series:
      - {series: 'tracker_connected{job="tracker",instance="a"}', values: 0x20}
      - {series: 'tracker_connected{job="tracker",instance="b"}', values: 0 0 0 1x20}
    alert_rule_test:
      - {alertname: TrackerDisconnected, eval_time: 2m}
      - alertname: TrackerDisconnected
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: tracker, instance: a, severity: critical}
            exp_annotations: {summary: "a is not connected to the broker. Its log says why."}

  - interval: 1m
    input_series:
      - {series: 'tracker_store_writable{job="tracker",instance="a"}', values: 1 0x20}
      - {series: 'tracker_store_writable{job="tracker",instance="b"}', values: 1x20}
    alert_rule_test:
      - {alertname: TrackerStoreUnwritable, eval_time: 1m}
      - alertname: TrackerStoreUnwritable
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: tracker, instance: a, severity: critical}
            exp_annotations: {summary: "a cannot write its state, so messages wait at the broker. Check the disk, or NATS."}

  - interval: 1m
    input_series:
      - {series: 'tracker_ready{job="tracker",instance="a"}', values: 0x20}
      - {series: 'tracker_ready{job="tracker",instance="b"}', values: 0x20}
      - {series: 'tracker_connected{job="tracker",instance="a"}', values: 1x20}
      - {series: 'tracker_connected{job="tracker",instance="b"}', values: 0x20}
      - {series: 'tracker_store_writable{job="tracker",instance="a"}', values: 1x20}
      - {series: 'tracker_store_writable{job="tracker",instance="b"}', values: 1x20}
    alert_rule_test:
      - {alertname: TrackerNotReady, eval_time: 4m}
      - alertname: TrackerNotReady
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: tracker, instance: a, severity: critical}
            exp_annotations: {summary: "a is connected but not ready. /readyz says why."}

  - interval: 1m
    input_series:
      - {series: 'tracker_rivals{job="tracker",instance="a"}', values: 0x4 1x20}
      - {series: 'tracker_rivals{job="tracker",instance="b"}', values: 0x25}
    alert_rule_test:
      - {alertname: TrackerHasRival, eval_time: 5m}
      - alertname: TrackerHasRival
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: tracker, instance: a, severity: critical}
            exp_annotations: {summary: "A second tracker publishes on the topics of a. Its log names the host."}

  - interval: 1m
    input_series:
      - {series: 'tracker_notices_total{job="tracker",instance="a",kind="session_lost"}', values: 0x4 1x20}
      - {series: 'tracker_notices_total{job="tracker",instance="a",kind="reloaded"}', values: 0x4 1x20}
    alert_rule_test:
      - {alertname: TrackerMessagesLost, eval_time: 4m}
      - alertname: TrackerMessagesLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: tracker, instance: a, kind: session_lost, severity: critical}
            exp_annotations: {summary: "The broker has lost messages for a, whose log names the setting to change."}

  - interval: 1m
    input_series:
      - {series: 'tracker_notices_total{job="tracker",instance="a",kind="reload_refused"}', values: 0x4 1x20}
    alert_rule_test:
      - {alertname: TrackerReloadRefused, eval_time: 4m}
      - alertname: TrackerReloadRefused
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: tracker, instance: a, kind: reload_refused, severity: warning}
            exp_annotations: {summary: "a refused its edited config, and would fail on it at a restart."}

  - interval: 1m
    input_series:
      - {series: 'tracker_events_refused_total{job="tracker",instance="a"}', values: 0x4 1x20}
      - {series: 'tracker_events_refused_total{job="tracker",instance="b"}', values: 7x25}
    alert_rule_test:
      - {alertname: TrackerEventsRefused, eval_time: 4m}
      - alertname: TrackerEventsRefused
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: tracker, instance: a, severity: critical}
            exp_annotations: {summary: "The broker refuses events from a. Check its access list and packet size."}

  - interval: 1m
    input_series:
      - {series: 'tracker_rejected_total{job="tracker",instance="a",cause="internal"}', values: 0x4 1x20}
      - {series: 'tracker_rejected_total{job="tracker",instance="b",cause="internal"}', values: 0x25}
      - {series: 'tracker_rejected_total{job="tracker",instance="b",cause="not_json"}', values: 0+1x25}
    alert_rule_test:
      - {alertname: TrackerInternalErrors, eval_time: 4m}
      - alertname: TrackerInternalErrors
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: tracker, instance: a, severity: warning}
            exp_annotations: {summary: "a failed on a message. Its log has the traceback."}

  - interval: 1m
    input_series:
      - {series: 'tracker_rejected_total{job="tracker",cause="bad_value"}', values: 0+4x20 90+10x20}
      - {series: 'tracker_messages_received_total{job="tracker"}', values: 0+100x41}
    alert_rule_test:
      - {alertname: TrackerRejectingMessages, eval_time: 20m}
      - alertname: TrackerRejectingMessages
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: tracker, severity: warning}
            exp_annotations: {summary: "There are over 5 rejections for every 100 messages. The rejected topic gives the reasons."}

  - interval: 1m
    input_series:
      - {series: 'process_cpu_seconds_total{job="tracker",instance="a"}', values: 0+58x30}
      - {series: 'process_cpu_seconds_total{job="tracker",instance="b"}', values: 0+40x30}
      - {series: 'tracker_ready{job="tracker",instance="a"}', values: 1x30}
      - {series: 'tracker_ready{job="tracker",instance="b"}', values: 1x30}
      - {series: 'process_cpu_seconds_total{job="other"}', values: 0+60x30}
    alert_rule_test:
      - {alertname: TrackerSaturated, eval_time: 10m}
      - alertname: TrackerSaturated
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: tracker, instance: a, severity: warning}
            exp_annotations: {summary: "a uses a whole core, so a backlog may be growing."}

  - interval: 1m
    input_series:
      - {series: 'tracker_history_dropped_total{job="tracker",instance="a"}', values: 0x4 20x20}
      - {series: 'tracker_history_dropped_total{job="tracker",instance="b"}', values: 0x25}
    alert_rule_test:
      - {alertname: TrackerHistoryDropped, eval_time: 4m}
      - alertname: TrackerHistoryDropped
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: tracker, instance: a, severity: warning}
            exp_annotations: {summary: "a has reached limits.state_bytes, so late labels may find no posterior."}

  - interval: 1m
    input_series:
      - {series: 'tracker_entities_capacity{job="tracker",instance="a",model="ward"}', values: 100x20}
      - {series: 'tracker_entities_capacity{job="tracker",instance="b",model="ward"}', values: 100x20}
      - {series: 'tracker_entities{job="tracker",instance="b",model="ward",status="ok"}', values: 10x20}
      - {series: 'tracker_entities_capacity{job="tracker",model="fine"}', values: 100x20}
      - {series: 'tracker_entities{job="tracker",instance="a",model="ward",status="ok"}', values: 50x20}
      - {series: 'tracker_entities{job="tracker",model="fine",status="ok"}', values: 50x20}
      - {series: 'tracker_entities{job="tracker",instance="a",model="ward",status="stale"}', values: 41x20}
      - {series: 'tracker_entities{job="tracker",model="fine",status="stale"}', values: 39x20}
    alert_rule_test:
      - {alertname: TrackerNearEntityLimit, eval_time: 4m}
      - alertname: TrackerNearEntityLimit
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: tracker, model: ward, severity: warning}
            exp_annotations: {summary: "ward has over 90% of its max_entities. Further ones will be refused."}

  - interval: 1m
    input_series:
      - {series: 'tracker_entity_gauges_capped{job="tracker",instance="a",model="ward"}', values: 1x20}
      - {series: 'tracker_entity_gauges_capped{job="tracker",instance="b",model="ward"}', values: 1x20}
      - {series: 'tracker_entity_gauges_capped{job="tracker",model="fine"}', values: 0x20}
    alert_rule_test:
      - {alertname: TrackerEntityGaugesCapped, eval_time: 14m}
      - alertname: TrackerEntityGaugesCapped
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: tracker, model: ward, severity: info}
            exp_annotations: {summary: "Some entities of ward have no gauges. Raise metrics.max_series."}

  - interval: 1m
    input_series:
      - {series: 'tracker_readings_total{job="tracker",model="ward"}', values: 0+5x10 50x40}
      - {series: 'tracker_readings_total{job="tracker",model="fine"}', values: 0+1x50}
      - {series: 'tracker_readings_total{job="tracker",model="unused"}', values: 0x50}
    alert_rule_test:
      - {alertname: TrackerModelSilent, eval_time: 35m}
      - alertname: TrackerModelSilent
        eval_time: 41m
        exp_alerts:
          - exp_labels: {job: tracker, model: ward, severity: warning}
            exp_annotations: {summary: "ward has had no reading for 30 minutes, after some in the last day."}

  - interval: 1m
    input_series:
      - {series: 'tracker_evidence_age_seconds_bucket{job="tracker",model="ward",le="60.0"}', values: 0+4x30}
      - {series: 'tracker_evidence_age_seconds_bucket{job="tracker",model="fine",le="60.0"}', values: 0+6x30}
      - {series: 'tracker_evidence_age_seconds_bucket{job="tracker",model="ward",le="300.0"}', values: 0+10x30}
      - {series: 'tracker_evidence_age_seconds_bucket{job="tracker",model="fine",le="300.0"}', values: 0+10x30}
      - {series: 'tracker_evidence_age_seconds_bucket{job="tracker",model="ward",le="+Inf"}', values: 0+10x30}
      - {series: 'tracker_evidence_age_seconds_bucket{job="tracker",model="fine",le="+Inf"}', values: 0+10x30}
    alert_rule_test:
      - {alertname: TrackerEvidenceOld, eval_time: 10m}
      - alertname: TrackerEvidenceOld
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: tracker, model: ward, severity: warning}
            exp_annotations: {summary: "Most evidence for ward is over a minute old when read. Look for a backlog or a wrong clock."}

  - interval: 1m
    input_series:
      - {series: 'tracker_filter_fit_bucket{job="tracker",model="ward",le="2.0"}', values: 0+7x30}
      - {series: 'tracker_filter_fit_bucket{job="tracker",model="fine",le="2.0"}', values: 0+8x30}
      - {series: 'tracker_filter_fit_bucket{job="tracker",model="ward",le="9.0"}', values: 0+10x30}
      - {series: 'tracker_filter_fit_bucket{job="tracker",model="fine",le="9.0"}', values: 0+10x30}
      - {series: 'tracker_filter_fit_bucket{job="tracker",model="ward",le="+Inf"}', values: 0+10x30}
      - {series: 'tracker_filter_fit_bucket{job="tracker",model="fine",le="+Inf"}', values: 0+10x30}
    alert_rule_test:
      - {alertname: TrackerFilterMisfit, eval_time: 15m}
      - alertname: TrackerFilterMisfit
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: tracker, model: ward, severity: warning}
            exp_annotations: {summary: "Over a quarter of the posteriors of ward have a fit above 2. Check its sensors and noise settings."}

  - interval: 1m
    input_series:
      - {series: 'tracker_calibration_drift{job="tracker",model="ward",variable="hr"}', values: 1x20}
      - {series: 'tracker_calibration_drift{job="tracker",model="fine",variable="hr"}', values: 0x20}
    alert_rule_test:
      - {alertname: TrackerCalibrationDrift, eval_time: 4m}
      - alertname: TrackerCalibrationDrift
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: tracker, model: ward, variable: hr, severity: warning}
            exp_annotations: {summary: "hr of ward is no longer calibrated. Refit or recalibrate it."}

  - interval: 1m
    input_series:
      - {series: 'tracker_forecast_drift{job="tracker",model="ward",variable="hr",horizon="10"}', values: 1x20}
      - {series: 'tracker_forecast_drift{job="tracker",model="fine",variable="hr",horizon="10"}', values: 0x20}
    alert_rule_test:
      - {alertname: TrackerForecastDrift, eval_time: 4m}
      - alertname: TrackerForecastDrift
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: tracker, model: ward, variable: hr, horizon: "10", severity: warning}
            exp_annotations: {summary: "The 10 s forecast of hr of ward is no longer calibrated."}

  - interval: 1m
    input_series:
      - {series: 'tracker_cluster_partitions_unheld{job="tracker",instance="a"}', values: 0 5 0 5x9}
      - {series: 'tracker_cluster_partitions_unheld{job="tracker",instance="b"}', values: 16x12}
      - {series: 'tracker_store_writable{job="tracker",instance="a"}', values: 1x12}
      - {series: 'tracker_store_writable{job="tracker",instance="b"}', values: 0x12}
    alert_rule_test:
      - {alertname: TrackerPartitionsUnheld, eval_time: 4m}
      - alertname: TrackerPartitionsUnheld
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: tracker, severity: critical}
            exp_annotations: {summary: "Some partitions have no node, so their entities get no posteriors."}

  - interval: 1m
    input_series:
      - {series: 'tracker_cluster_nodes{job="tracker",instance="a"}', values: 1x12}
      - {series: 'tracker_cluster_nodes{job="tracker",instance="b"}', values: 1x12}
      - {series: 'tracker_ready{job="tracker",instance="a"}', values: 1x12}
      - {series: 'tracker_ready{job="tracker",instance="b"}', values: 0x5 1x6}
      - {series: 'tracker_cluster_nodes{job="fine",instance="a"}', values: 2x12}
      - {series: 'tracker_cluster_nodes{job="fine",instance="b"}', values: 2x12}
      - {series: 'tracker_ready{job="fine",instance="a"}', values: 1x12}
      - {series: 'tracker_ready{job="fine",instance="b"}', values: 1x12}
    alert_rule_test:
      - {alertname: TrackerClusterSplit, eval_time: 10m}
      - alertname: TrackerClusterSplit
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: tracker, severity: critical}
            exp_annotations: {summary: "Ready nodes are in separate clusters, so each publishes beliefs of its own. Compare their --cluster and --cluster-name."}

  - interval: 1m
    input_series:
      - {series: 'tracker_cluster_log_bytes{job="tracker",instance="a"}', values: 400000000x5 600000000x9}
      - {series: 'tracker_cluster_log_bytes{job="tracker",instance="b"}', values: 400000000x5 600000000x9}
    alert_rule_test:
      - {alertname: TrackerLogFilling, eval_time: 10m}
      - alertname: TrackerLogFilling
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: tracker, severity: warning}
            exp_annotations: {summary: "The log is over half of the 1 GiB at which intake waits. Add a node, or find the partition that is behind."}

  - interval: 1m
    input_series:
      - {series: 'tracker_cluster_backlog{job="tracker",instance="a"}', values: 200+50x15}
      - {series: 'tracker_cluster_backlog{job="tracker",instance="draining"}', values: 9000-50x15}
      - {series: 'tracker_cluster_backlog{job="tracker",instance="small"}', values: 0+1x15}
    alert_rule_test:
      - {alertname: TrackerBacklogGrowing, eval_time: 9m}
      - alertname: TrackerBacklogGrowing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: tracker, instance: a, severity: warning}
            exp_annotations: {summary: "a is falling behind its partitions. Add a node."}

  - interval: 1m
    input_series:
      - {series: 'tracker_cluster_replaced_total{job="tracker",instance="a"}', values: 0x30 1x4 2x4 3x9}
      - {series: 'tracker_cluster_replaced_total{job="tracker",instance="b"}', values: 0x30 1x20}
    alert_rule_test:
      - {alertname: TrackerNodeReplaced, eval_time: 35m}
      - alertname: TrackerNodeReplaced
        eval_time: 42m
        exp_alerts:
          - exp_labels: {job: tracker, instance: a, severity: warning}
            exp_annotations: {summary: "a keeps losing its leases. Look for pauses or a slow step, or raise --lease."}

  - interval: 1m
    input_series:
      - {series: 'tracker_errors_total{job="tracker",model="a"}', values: 0x4 1x20}
      - {series: 'tracker_errors_total{job="tracker",model="b"}', values: 0x25}
    alert_rule_test:
      - {alertname: TrackerModelFailing, eval_time: 4m}
      - alertname: TrackerModelFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: tracker, model: a, severity: critical}
            exp_annotations: {summary: "a fails with a programming error. The log has its traceback."}

  - interval: 1m
    input_series:
      - {series: 'tracker_suspect_sources{job="tracker",model="a",source="hr"}', values: 2x20}
      - {series: 'tracker_suspect_sources{job="tracker",model="b",source="hr"}', values: 1x3 stale}
    alert_rule_test:
      - {alertname: TrackerSensorsSuspect, eval_time: 14m}
      - alertname: TrackerSensorsSuspect
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: tracker, model: a, source: hr, severity: warning}
            exp_annotations: {summary: "hr of a is suspect in some entities. Their posteriors say why."}
