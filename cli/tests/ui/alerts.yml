# For `promtool test rules`: each rule of the manual fires, for the right queue and not too soon.
rule_files: [../../../docs/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'tickwheel_store_up{instance="a"}', values: 0x70 }
      - { series: 'tickwheel_store_up{instance="fine"}', values: 1x70 }
      - { series: 'up{job="tickwheel",instance="b"}', values: 0x70 }
      - { series: 'tickwheel_queue_up{queue="c"}', values: 0x70 }
      - { series: 'tickwheel_queue_problem{queue="d",problem="no-consumer"}', values: 1x70 }
      - { series: 'tickwheel_queue_problem{queue="e",problem="late"}', values: 1x70 }
      - { series: 'tickwheel_queue_problem{queue="fine",problem="late"}', values: 0x70 }
      - { series: 'tickwheel_queue_problem{queue="f",problem="dying"}', values: 1x70 }
      - { series: 'tickwheel_queue_problem{queue="g",problem="paused"}', values: 1x70 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples:
          - { labels: '{alertname="TickwheelDying"}', value: 1 }
      - expr: count by (alertname, queue) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - { labels: '{alertname="TickwheelStoreAway"}', value: 2 }
          - { labels: '{alertname="TickwheelQueueUnreadable",queue="c"}', value: 1 }
          - { labels: '{alertname="TickwheelNoConsumer",queue="d"}', value: 1 }
          - { labels: '{alertname="TickwheelLate",queue="e"}', value: 1 }
          - { labels: '{alertname="TickwheelDying",queue="f"}', value: 1 }
          - { labels: '{alertname="TickwheelLeftPaused",queue="g"}', value: 1 }
