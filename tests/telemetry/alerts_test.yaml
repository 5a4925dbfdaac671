# For `promtool test rules`.
rule_files: [../../deploy/monitoring/alerts.yaml]
tests:
  - name: a busy installation with the odd fault wakes nobody
    interval: 1m
    input_series:
      - {series: 'up{job="w",instance="a"}', values: 1+0x60}
      - {series: 'up{job="other",instance="x"}', values: 0+0x60}
      - {series: 'wakeful_build_info{job="w",instance="a"}', values: 1+0x60}
      - {series: 'wakeful_database_up{instance="a"}', values: 1+0x20 0 1+0x40}
      - {series: 'wakeful_harnesses{instance="a"}', values: 2+0x60}
      - {series: 'wakeful_oldest_heartbeat_age_seconds{instance="a"}', values: 1+0x20 9 1+0x40}
      - {series: 'wakeful_queue_age_seconds{harness="builtin"}', values: 0+0x60}
      - {series: 'wakeful_queue_age_seconds{harness="own"}', values: 0+60x60}
      - {series: wakeful_stuck_sessions, values: 0+0x60}
      - {series: wakeful_parked_sessions_total, values: 3+0x60}
      - {series: wakeful_takeovers_total, values: 0+0x20 500+0x40}
      - {series: 'wakeful_http_responses_total{class="2xx"}', values: 0+100x60}
      - {series: 'wakeful_http_responses_total{class="4xx"}', values: 0+100x60}
      - {series: 'wakeful_http_responses_total{class="5xx"}', values: 0+0x20 400+1x40}
      - {series: 'wakeful_model_requests_total{outcome="ok"}', values: 0+10x60}
      - {series: 'wakeful_model_requests_total{outcome="cancelled"}', values: 0+10x60}
      - {series: 'wakeful_model_requests_total{outcome="overloaded_error"}', values: 0+1x60}
      - {series: 'wakeful_tool_calls_total{outcome="error"}', values: 0+10x60}
      - {series: 'wakeful_tool_calls_total{outcome="unavailable"}', values: 0+0x20 9+0x40}
      - {series: 'wakeful_sandboxes_total{event="made"}', values: 0+10x60}
      - {series: 'wakeful_sandboxes_total{event="lost"}', values: 0+1x60}
      - {series: wakeful_cost_dollars_total, values: 5000+1x30 0+1x30}
      - {series: 'wakeful_event_loop_lag_seconds_bucket{le="0.1"}', values: 0+239x60}
      - {series: 'wakeful_event_loop_lag_seconds_bucket{le="1"}', values: 0+240x60}
      - {series: 'wakeful_event_loop_lag_seconds_bucket{le="+Inf"}', values: 0+240x60}
      - {series: 'process_open_fds{job="other",instance="x"}', values: 99+0x60}
      - {series: 'process_max_fds{job="other",instance="x"}', values: 100+0x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 60m, exp_samples: []}

  - name: nothing is scraped
    interval: 1m
    input_series:
      - {series: 'up{job="w",instance="a"}', values: 1 0+0x10}
      - {series: 'wakeful_build_info{job="w",instance="a"}', values: 1 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="WakefulUnseen"}', value: 1}
          - {labels: '{alertname="WakefulProcessDown"}', value: 1}

  - name: everything is wrong, and two replicas say so
    interval: 1m
    input_series:
      - {series: 'wakeful_build_info{job="w",instance="a"}', values: 1+0x60}
      - {series: 'wakeful_database_up{instance="c"}', values: 0+0x60}
      - {series: 'wakeful_harnesses{instance="a"}', values: 0+0x60}
      - {series: 'wakeful_harnesses{instance="b"}', values: 0+0x60}
      - {series: wakeful_oldest_heartbeat_age_seconds, values: 6+0x60}
      - {series: 'wakeful_queue_age_seconds{harness="builtin"}', values: 0+60x60}
      - {series: 'wakeful_stuck_sessions{instance="a"}', values: 3+0x60}
      - {series: 'wakeful_stuck_sessions{instance="b"}', values: 3+0x60}
      - {series: wakeful_parked_sessions_total, values: 0+0x50 1+0x10}
      - {series: wakeful_takeovers_total, values: 0+1x60}
      - {series: 'wakeful_http_responses_total{class="2xx"}', values: 0+90x60}
      - {series: 'wakeful_http_responses_total{class="5xx"}', values: 0+10x60}
      - {series: 'wakeful_model_requests_total{outcome="ok"}', values: 0+2x60}
      - {series: 'wakeful_model_requests_total{outcome="billing_error"}', values: 0+1x60}
      - {series: 'wakeful_tool_calls_total{outcome="unavailable"}', values: 0+1x60}
      - {series: 'wakeful_sandboxes_total{event="made"}', values: 0+0x60}
      - {series: 'wakeful_sandboxes_total{event="failed"}', values: 0+1x60}
      - {series: 'wakeful_cost_dollars_total{instance="a"}', values: 0+1x60}
      - {series: 'wakeful_cost_dollars_total{instance="b"}', values: 0+1x60}
      - {series: 'wakeful_event_loop_lag_seconds_bucket{le="0.1"}', values: 0+10x60}
      - {series: 'wakeful_event_loop_lag_seconds_bucket{le="1"}', values: 0+100x60}
      - {series: 'wakeful_event_loop_lag_seconds_bucket{le="+Inf"}', values: 0+100x60}
      - {series: 'process_open_fds{job="w",instance="a"}', values: 90+0x60}
      - {series: 'process_max_fds{job="w",instance="a"}', values: 100+0x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="WakefulDatabaseDown"}', value: 1}
          - {labels: '{alertname="WakefulNoHarness"}', value: 1}
          - {labels: '{alertname="WakefulHeartbeatLate"}', value: 1}
          - {labels: '{alertname="WakefulQueueOld"}', value: 1}
          - {labels: '{alertname="WakefulSessionStuck"}', value: 1}
          - {labels: '{alertname="WakefulSessionParked"}', value: 1}
          - {labels: '{alertname="WakefulHarnessesKeepDying"}', value: 1}
          - {labels: '{alertname="WakefulApiErrors"}', value: 1}
          - {labels: '{alertname="WakefulModelErrors"}', value: 1}
          - {labels: '{alertname="WakefulModelRefusesUs"}', value: 1}
          - {labels: '{alertname="WakefulToolsWaiting"}', value: 1}
          - {labels: '{alertname="WakefulSandboxesFailing"}', value: 1}
          - {labels: '{alertname="WakefulSpendHigh"}', value: 1}
          - {labels: '{alertname="WakefulEventLoopSlow"}', value: 1}
          - {labels: '{alertname="WakefulDescriptorsLow"}', value: 1}
