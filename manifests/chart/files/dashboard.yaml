uid: regang
title: regang
schemaVersion: 39
refresh: 30s
time: {from: now-6h, to: now}
templating:
  list:
    - {name: datasource, type: datasource, query: prometheus}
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
