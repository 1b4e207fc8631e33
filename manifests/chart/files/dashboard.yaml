uid: regang
title: regang
schemaVersion: 39
refresh: 30s
time: {from: now-6h, to: now}
templating:
  list:
    - {name: datasource, type: datasource, query: prometheus}
    - {name: window, type: custom, query: "7d,1d,1h", current: {text: 7d, value: 7d}}
panels:
  - title: Webhooks reachable
    type: stat
    datasource: &source {type: prometheus, uid: "${datasource}"}
    gridPos: {x: 0, "y": 0, w: 8, h: 4}
    fieldConfig:
      defaults:
        mappings:
          - type: value
            options: {"0": {text: "No", color: red}, "1": {text: "Yes", color: green}}
    targets:
      - {refId: A, expr: max(regang_webhook_reachable)}
  - title: Nodes past the quarantine cap
    type: stat
    datasource: *source
    gridPos: {x: 8, "y": 0, w: 8, h: 4}
    targets:
      - {refId: A, expr: max(regang_nodes_over_cap)}
  - title: Longest wait of a gang
    type: stat
    datasource: *source
    gridPos: {x: 16, "y": 0, w: 8, h: 4}
    fieldConfig: {defaults: {unit: s}}
    targets:
      - {refId: A, expr: max(regang_gang_longest_wait_seconds)}
  - title: Infrastructure failures an hour, by rule
    type: timeseries
    datasource: *source
    gridPos: {x: 0, "y": 4, w: 12, h: 8}
    targets:
      - refId: A
        expr: sum by (rule) (increase(regang_verdicts_total{cause="infrastructure"}[1h]))
        legendFormat: "{{rule}}"
  - title: What became of failures, an hour
    type: timeseries
    datasource: *source
    gridPos: {x: 12, "y": 4, w: 12, h: 8}
    targets:
      - refId: A
        expr: sum by (outcome) (increase(regang_verdicts_total{outcome!=""}[1h]))
        legendFormat: "{{outcome}}"
  - title: Unhealthy nodes
    type: timeseries
    datasource: *source
    gridPos: {x: 0, "y": 12, w: 12, h: 8}
    targets:
      - {refId: A, expr: max by (state) (regang_unhealthy_nodes), legendFormat: "{{state}}"}
  - title: Webhook time, 99th percentile
    type: timeseries
    datasource: *source
    gridPos: {x: 12, "y": 12, w: 12, h: 8}
    fieldConfig: {defaults: {unit: s}}
    targets:
      - refId: A
        expr: histogram_quantile(0.99, sum by (webhook, le) (rate(regang_admission_seconds_bucket[5m])))
        legendFormat: "{{webhook}}"
  - title: GPU-hours idle in recovery, last $window
    type: stat
    datasource: *source
    gridPos: {x: 0, "y": 20, w: 6, h: 4}
    targets:
      - refId: A
        expr: sum(max by (name) (regang_incident_idle_gpu_hours{window="$window", by="rule"}))
  - title: GPU-hours redone at most, last $window
    type: stat
    datasource: *source
    gridPos: {x: 6, "y": 20, w: 6, h: 4}
    targets:
      - refId: A
        expr: sum(max by (name) (regang_incident_redone_gpu_hours{window="$window", by="rule"}))
  - title: Median time to recover, last $window
    type: stat
    datasource: *source
    gridPos: {x: 12, "y": 20, w: 6, h: 4}
    fieldConfig: {defaults: {unit: s}}
    targets:
      - refId: A
        expr: max(regang_incident_recovery_seconds{window="$window", statistic="median"})
  - title: Repeat offenders, last $window
    type: stat
    datasource: *source
    gridPos: {x: 18, "y": 20, w: 6, h: 4}
    targets:
      - refId: A
        expr: max(regang_incident_repeat_offenders{window="$window"})
  - title: Idle GPU-hours by rule, last $window
    type: bargauge
    datasource: *source
    gridPos: {x: 0, "y": 24, w: 8, h: 8}
    options: &bars {orientation: horizontal}
    targets:
      - refId: A
        expr: sort_desc(max by (name) (regang_incident_idle_gpu_hours{window="$window", by="rule"}))
        instant: true
        legendFormat: "{{name}}"
  - title: Idle GPU-hours by namespace, last $window
    type: bargauge
    datasource: *source
    gridPos: {x: 8, "y": 24, w: 8, h: 8}
    options: *bars
    targets:
      - refId: A
        expr: sort_desc(max by (name) (regang_incident_idle_gpu_hours{window="$window", by="namespace"}))
        instant: true
        legendFormat: "{{name}}"
  - title: Idle GPU-hours by node, last $window
    type: bargauge
    datasource: *source
    gridPos: {x: 16, "y": 24, w: 8, h: 8}
    options: *bars
    targets:
      - refId: A
        expr: sort_desc(max by (name) (regang_incident_idle_gpu_hours{window="$window", by="node"}))
        instant: true
        legendFormat: "{{name}}"
  - title: GPU-hours lost to the failures of the hour before
    type: timeseries
    datasource: *source
    gridPos: {x: 0, "y": 32, w: 24, h: 8}
    targets:
      - refId: A
        expr: sum(max by (name) (regang_incident_idle_gpu_hours{window="1h", by="rule"}))
        legendFormat: idle in recovery
      - refId: B
        expr: sum(max by (name) (regang_incident_redone_gpu_hours{window="1h", by="rule"}))
        legendFormat: redone at most
