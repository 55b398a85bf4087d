# Alert rules for `placement-sched serve`. They expect the scrape job to be named placement-sched.
groups:
  - name: placement-sched
    rules:
      - alert: PlacementSchedDown
        expr: up{job="placement-sched"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The placement service does not answer.
      - alert: PlacementSchedBlind
        expr: time() - placement_sched_last_read_timestamp_seconds > 2400
        labels: {severity: warning}
        annotations:
          summary: The cluster has not been read for 40 minutes, which is longer than a move may take.
      - alert: ClusterWouldNotSurviveALoss
        expr: placement_sched_resilience{verdict="unsafe"} == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Some guests could not restart after a failure. The service's page says which.
      - alert: ClusterResilienceUnknown
        expr: placement_sched_resilience{verdict="unknown"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Whether the cluster survives a failure could not be decided.
      - alert: ClusterHasErrors
        expr: placement_sched_check_errors > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A host is down or overloaded, or a strict rule is broken.
      - alert: PlacementSchedStorageFull
        expr: placement_sched_storage_used_ratio > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The storage {{ $labels.storage }} is nearly full."
      - alert: PlacementSchedReplicaStale
        expr: placement_sched_stale_replicas > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A replication job fails, so its guest would restart from old data.
      - alert: PlacementSchedMoveFailed
        expr: increase(placement_sched_moves_total{status=~"failed|unknown"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: A move failed, or its outcome is not known.
      - alert: PlacementSchedHeldUp
        expr: placement_sched_controller_status{status=~"waiting|failed|paused"} == 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "The controller has been {{ $labels.status }} for a day."
      - alert: PlacementSchedReloadFailed
        expr: increase(placement_sched_reloads_total{outcome="failed"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: A reload was refused, so the old settings are still in use.
