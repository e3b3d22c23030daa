groups:
  - name: tracker-service
    rules:
      - alert: TrackerDown
        expr: up{job="tracker"} == 0 or absent(up{job="tracker"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot scrape the tracker. Check that it runs, and the token."

      - alert: TrackerDisconnected
        expr: tracker_connected == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not connected to the broker. Its log says why."

      - alert: TrackerStoreUnwritable
        expr: tracker_store_writable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its state, so messages wait at the broker. Check the disk, or NATS."

      - alert: TrackerNotReady
        expr: tracker_ready == 0 and tracker_connected == 1 and tracker_store_writable == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is connected but not ready. /readyz says why."

      - alert: TrackerHasRival
        expr: tracker_rivals > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A second tracker publishes on the topics of {{ $labels.instance }}. Its log names the host."

      - alert: TrackerMessagesLost
        expr: increase(tracker_notices_total{kind=~"messages_lost|session_lost"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The broker has lost messages for {{ $labels.instance }}, whose log names the setting to change."

      - alert: TrackerReloadRefused
        expr: increase(tracker_notices_total{kind="reload_refused"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its edited config, and would fail on it at a restart."

      - alert: TrackerEventsRefused
        expr: increase(tracker_events_refused_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The broker refuses events from {{ $labels.instance }}. Check its access list and packet size."

      - alert: TrackerInternalErrors
        expr: sum without (cause) (increase(tracker_rejected_total{cause="internal"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} failed on a message. Its log has the traceback."

      - alert: TrackerRejectingMessages
        expr: |-
          sum by (job) (rate(tracker_rejected_total[5m]))
            > 0.05 * sum by (job) (rate(tracker_messages_received_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "There are over 5 rejections for every 100 messages. The rejected topic gives the reasons."

      - alert: TrackerSaturated
        expr: rate(process_cpu_seconds_total[5m]) > 0.9 and tracker_ready
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses a whole core, so a backlog may be growing."

      - alert: TrackerHistoryDropped
        expr: increase(tracker_history_dropped_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has reached limits.state_bytes, so late labels may find no posterior."

      - alert: TrackerNearEntityLimit
        # Not added over nodes, since each refuses entities when its own part is full.
        expr: max without (instance) (tracker_entities_capacity * 0.9 < sum without (status) (tracker_entities))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has over 90% of its max_entities. Further ones will be refused."

      - alert: TrackerEntityGaugesCapped
        expr: max without (instance) (tracker_entity_gauges_capped) == 1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Some entities of {{ $labels.model }} have no gauges. Raise metrics.max_series."

  - name: tracker-beliefs
    rules:
      - alert: TrackerModelFailing
        expr: sum by (job, model) (increase(tracker_errors_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} fails with a programming error. The log has its traceback."

      - alert: TrackerSensorsSuspect
        expr: sum by (job, model, source) (tracker_suspect_sources) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} of {{ $labels.model }} is suspect in some entities. Their posteriors say why."

      - alert: TrackerModelSilent
        expr: |-
          sum by (job, model) (increase(tracker_readings_total[30m])) == 0
            and sum by (job, model) (increase(tracker_readings_total[1d])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has had no reading for 30 minutes, after some in the last day."

      - alert: TrackerEvidenceOld
        expr: histogram_quantile(0.5, sum by (job, model, le) (rate(tracker_evidence_age_seconds_bucket[5m]))) > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Most evidence for {{ $labels.model }} is over a minute old when read. Look for a backlog or a wrong clock."

      - alert: TrackerFilterMisfit
        expr: histogram_quantile(0.75, sum by (job, model, le) (rate(tracker_filter_fit_bucket[15m]))) > 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over a quarter of the posteriors of {{ $labels.model }} have a fit above 2. Check its sensors and noise settings."

      - alert: TrackerCalibrationDrift
        expr: max by (job, model, variable) (tracker_calibration_drift) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.variable }} of {{ $labels.model }} is no longer calibrated. Refit or recalibrate it."

      - alert: TrackerForecastDrift
        expr: max by (job, model, variable, horizon) (tracker_forecast_drift) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.horizon }} s forecast of {{ $labels.variable }} of {{ $labels.model }} is no longer calibrated."

  - name: tracker-cluster
    rules:
      - alert: TrackerPartitionsUnheld
        expr: max by (job) (tracker_cluster_partitions_unheld and tracker_store_writable == 1) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Some partitions have no node, so their entities get no posteriors."

      - alert: TrackerClusterSplit
        expr: |-
          max by (job) (tracker_cluster_nodes and tracker_ready == 1)
            < count by (job) (tracker_cluster_nodes and tracker_ready == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Ready nodes are in separate clusters, so each publishes beliefs of its own. Compare their --cluster and --cluster-name."

      - alert: TrackerLogFilling
        expr: max by (job) (tracker_cluster_log_bytes) > 2 ^ 29
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The log is over half of the 1 GiB at which intake waits. Add a node, or find the partition that is behind."

      - alert: TrackerBacklogGrowing
        expr: |-
          min_over_time(tracker_cluster_backlog[5m]) > 100
            and tracker_cluster_backlog > tracker_cluster_backlog offset 5m
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is falling behind its partitions. Add a node."

      - alert: TrackerNodeReplaced
        expr: increase(tracker_cluster_replaced_total[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps losing its leases. Look for pauses or a slow step, or raise --lease."
