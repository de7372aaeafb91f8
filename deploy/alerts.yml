# Example Prometheus rules for nodes with `[http] listen`, scraped as the job "mesh-tools".
groups:
  - name: mesh-tools
    rules:
      - alert: MeshNodeDown
        expr: up{job="mesh-tools"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: MeshBusLost
        expr: mesh_bus_connected == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is not connected to the bus, and gets no calls"

      # A failed module is `starting` during each new try, so this asks whether it has worked at all of late.
      - alert: MeshModuleFailed
        expr: |
          max_over_time(mesh_module_state{state="failed"}[3m]) == 1
          unless ignoring (state) max_over_time(mesh_module_state{state=~"ready|idle|unhealthy"}[3m]) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.module }} cannot start on {{ $labels.instance }}"
          description: "`mesh-tools status` gives the cause."

      - alert: MeshModuleUnhealthy
        expr: mesh_module_state{state="unhealthy"} == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.module }} fails its health calls on {{ $labels.instance }}"
          description: "`mesh-tools status` gives the cause."

      - alert: MeshVersionRejected
        expr: increase(mesh_versions_rejected_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A new version of {{ $labels.module }} did not start on {{ $labels.instance }}"
          description: "`mesh-tools versions {{ $labels.module }}` gives the cause."

      - alert: MeshVersionRolledBack
        expr: increase(mesh_rollbacks_total{cause="probation"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A new version of {{ $labels.module }} failed its probation on {{ $labels.instance }}"
          description: "`mesh-tools versions {{ $labels.module }}` gives the cause."

      # Unlike the two before, this holds through a restart of the node.
      - alert: MeshModuleBehind
        expr: mesh_module_behind == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.module }} still runs an older version than was deployed on {{ $labels.instance }}"

      - alert: MeshModuleCrashing
        expr: increase(mesh_exits_total[15m]) > 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.module }} keeps exiting on {{ $labels.instance }}"
          description: "`mesh-tools logs {{ $labels.module }}` has its last words."

      # A tool's own errors and callers' mistakes are left out.
      - alert: MeshCallsFailing
        expr: |
          sum by (module) (rate(mesh_calls_total{outcome=~"busy|exited|timeout|unavailable"}[5m]))
            / sum by (module) (rate(mesh_calls_total[5m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.module }} get no result"

      - alert: MeshCallsSlow
        expr: histogram_quantile(0.99, sum by (module, le) (rate(mesh_call_duration_seconds_bucket[5m]))) > 5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One call to {{ $labels.module }} in a hundred takes over {{ $value | humanizeDuration }}"

      - alert: MeshCallsQueued
        expr: mesh_calls_queued > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Calls keep waiting for {{ $labels.module }} on {{ $labels.instance }}"
          description: "Raise its `replicas` or `max_in_flight`, or serve it on another node too."

      - alert: MeshEventsFailing
        expr: increase(mesh_events_total{outcome="failed"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Events of {{ $labels.module }} on {{ $labels.instance }} are not reaching the bus"

      - alert: MeshDeadLetters
        expr: increase(mesh_dead_letters_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.module }} has given up on events on {{ $labels.instance }}"
          description: "`mesh-tools events --dead` shows them, and with `--retry` tries them again."

      - alert: MeshAuditRecordsLost
        expr: increase(mesh_audit_records_lost_total[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} serves calls that it cannot record"
          description: "The node's log says why its audit file or stream takes no records."
