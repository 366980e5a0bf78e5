# Prometheus rules for the metrics of `tickwheel ui`. Name this file under `rule_files`.
# They expect the scrape job to be called `tickwheel`. The dashboard's --max-late, --dead-within and
# --ignore set what counts as a problem.
groups:
  - name: tickwheel
    rules:
      - alert: TickwheelStoreAway
        expr: tickwheel_store_up == 0 or up{job="tickwheel"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The store, or the dashboard at {{ $labels.instance }}, does not answer"

      - alert: TickwheelQueueUnreadable
        expr: tickwheel_queue_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} cannot be counted"

      - alert: TickwheelNoConsumer
        expr: tickwheel_queue_problem{problem="no-consumer"} == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.queue }} has ready messages and no consumer"

      - alert: TickwheelLate
        expr: tickwheel_queue_problem{problem="late"} == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} is late"

      - alert: TickwheelDying
        expr: tickwheel_queue_problem{problem="dying"} == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} has new dead letters"

      - alert: TickwheelLeftPaused
        expr: tickwheel_queue_problem{problem="paused"} == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} has been paused for an hour"
