groups:
  - name: regang
    rules:
      - alert: RegangWebhookDown
        expr: (max(regang_webhook_reachable) or vector(0)) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: regang has no leader, or the API server cannot reach its webhooks.
          description: Rejected pods wait, or are not retried. Run `regang doctor`.
      - alert: RegangQuarantineCapReached
        expr: max(regang_nodes_over_cap) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: More nodes are failing than regang may taint.
          description: Look for a common cause, such as a driver rollout. Run `regang nodes`.
      - alert: RegangGangStuck
        expr: max(regang_gang_longest_wait_seconds) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A gang has waited for more than half an hour.
          description: Run `regang gangs -A` to see what blocks it.
