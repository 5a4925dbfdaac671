# Prometheus rules for Wakeful. docs/observability.md describes the metrics and the log lines named here.
# `critical` is worth waking someone for. Every replica of the session service reports the same figures for the
# whole installation, so those are read with `max`. One namespace is one installation.
groups:
  - name: wakeful
    rules:
      - alert: WakefulUnseen
        expr: absent(wakeful_database_up)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No session service reports metrics, so most other alerts cannot fire.
          action: >-
            If /healthz on the public port does not answer, start the session service and read the end of its log.
            If it does, have Prometheus scrape /metrics on the internal port.

      - alert: WakefulProcessDown
        expr: up == 0 and on (job, instance) max_over_time(wakeful_build_info[1d])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          action: >-
            Restart it: no work is lost. If its log says "The event loop has been stuck", keep that line's stack for
            a bug report.

      - alert: WakefulDatabaseDown
        expr: wakeful_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot query Postgres."
          action: >-
            Check that Postgres runs, has disk space and free connections, and can be reached. Do not restart
            Wakeful: sessions go on by themselves when it is back.

      - alert: WakefulNoHarness
        expr: max by (namespace) (wakeful_harnesses) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No harness has a heartbeat, so no agent can work.
          action: >-
            Start a harness. If one runs, its log says why it cannot reach the session service: check
            WAKEFUL_SESSION_URL and WAKEFUL_INTERNAL_TOKEN.

      - alert: WakefulHeartbeatLate
        expr: max by (namespace) (wakeful_oldest_heartbeat_age_seconds) > 3
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A harness's heartbeat is {{ $value | humanizeDuration }} old. At 10 s it loses its sessions."
          action: >-
            Look at event-loop lag by process. If a harness lags, give it more CPU or add one. If commits are slow
            too, the cause is Postgres.

      - alert: WakefulQueueOld
        expr: max by (namespace) (wakeful_queue_age_seconds{harness="builtin"}) > 30
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A session has waited {{ $value | humanizeDuration }} for a harness."
          action: >-
            Add a harness. If there are suspect sessions, they are the cause: each harness runs only one at a time.
            Search the log for "lost its harness" to find them.

      - alert: WakefulSessionStuck
        expr: max by (namespace) (wakeful_stuck_sessions) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} running sessions have logged nothing for WAKEFUL_STUCK_AFTER_SECONDS."
          action: >-
            Search the session service's log for "A session is stuck" to get their ids, and read each one's last
            event. Interrupt a session whose command will never end. Otherwise restart the harnesses, which is safe.

      - alert: WakefulSessionParked
        expr: sum by (namespace) (increase(wakeful_parked_sessions_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A session was given up on, and idles with an error.
          action: >-
            Search the log for "was parked", and then for that session's id. Fix the cause, such as a harness's
            memory limit, and POST /v1/sessions/ID/wake.

      - alert: WakefulHarnessesKeepDying
        expr: sum by (namespace) (increase(wakeful_takeovers_total[10m])) > 0
        for: 25m
        labels: {severity: warning}
        annotations:
          summary: Sessions keep being taken over from harnesses that die or fall silent.
          action: Look for out-of-memory kills and failed liveness probes of the harnesses, and raise their limits.

      - alert: WakefulApiErrors
        expr: >-
          sum by (namespace) (rate(wakeful_http_responses_total{class="5xx"}[5m]))
          / sum by (namespace) (rate(wakeful_http_responses_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of API requests fail on our side."
          action: >-
            Search the session service's log for "answered 5". A 529 names the service that is away. A 500 has its
            exception under the same request_id.

      - alert: WakefulModelErrors
        expr: >-
          sum by (namespace) (rate(wakeful_model_requests_total{outcome!~"ok|cancelled"}[10m]))
          / sum by (namespace) (rate(wakeful_model_requests_total[10m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of model requests fail."
          action: >-
            See model requests by outcome. Sessions wait out an outage or a rate limit by themselves, for
            WAKEFUL_MODEL_OUTAGE_HOURS. For api_error, also check that the harnesses can reach the provider.

      - alert: WakefulModelRefusesUs
        expr: >-
          sum by (namespace) (increase(wakeful_model_requests_total{outcome=~"authentication_error|billing_error"}[10m]))
          > 0
        labels: {severity: critical}
        annotations:
          summary: The model's provider refuses the key, or the account has no credit. Such turns are not retried.
          action: >-
            Replace the key and restart the harnesses, or raise the provider's limit. Then wake each session that
            the log names with "A turn ended with retries_exhausted".

      - alert: WakefulToolsWaiting
        expr: sum by (namespace) (increase(wakeful_tool_calls_total{outcome="unavailable"}[3m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Tool calls have waited minutes for the sandbox service or the vault proxy.
          action: >-
            The harnesses' log names the service, after "is waiting for its service". Bring it back, and the calls
            go on.

      - alert: WakefulSandboxesFailing
        expr: >-
          sum by (namespace) (increase(wakeful_sandboxes_total{event=~"failed|lost"}[15m])) > 5
          and sum by (namespace) (increase(wakeful_sandboxes_total{event=~"failed|lost"}[15m]))
          > sum by (namespace) (increase(wakeful_sandboxes_total{event="made"}[15m])) / 2
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Many sandboxes cannot be made, or are lost.
          action: >-
            Search the sandbox service's log for "A sandbox", and run `wakeful doctor`. Check the backend's disk,
            memory and quota. If one environment is behind them all, the fault is in its set-up.

      - alert: WakefulSpendHigh
        # Set this to the most that you expect to spend in an hour.
        expr: sum by (namespace) (increase(wakeful_cost_dollars_total[1h])) > 100
        labels: {severity: critical}
        annotations:
          summary: "Model requests cost ${{ $value | humanize }} in the last hour."
          action: >-
            List the running sessions, compare their usage, and interrupt any that has run away. A workspace's
            monthly cap stops all of its sessions, and WAKEFUL_SESSION_BUDGET_USD bounds new ones.

      - alert: WakefulEventLoopSlow
        expr: histogram_quantile(0.9, rate(wakeful_event_loop_lag_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs {{ $value | humanizeDuration }} late."
          action: A process uses one core. If it has all of that, add a replica. If not, raise its CPU limit.

      - alert: WakefulDescriptorsLow
        expr: process_open_fds / process_max_fds > 0.8 and on (job, instance) wakeful_build_info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has used {{ $value | humanizePercentage }} of its file descriptors."
          action: Each stream, model request and sandbox holds one. Raise the hard limit, or add a replica.
