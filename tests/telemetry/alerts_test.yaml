# For `promtool test rules`. Each case lists every alert that is firing, so it also shows which are not.
rule_files: [../../examples/prometheus-alerts.yaml]
evaluation_interval: 1m
tests:
  - name: healthy traffic with a few failures, and one bad call on a quiet model
    interval: 1m
    input_series:
      - {series: 'up{job="shim"}', values: 1+0x40}
      - {series: shim_shared_state_up, values: 1+0x40}
      - {series: 'shim_rejected_calls_total{reason="budget"}', values: 0+0x40}
      - {series: 'shim_rejected_calls_total{reason="paused"}', values: 0+5x40}
      - {series: 'shim_breaker_open{upstream="u",model="m"}', values: 0+0x40}
      - {series: 'shim_calls_total{upstream="u",model="m",kind="ok"}', values: 0+100x40}
      - {series: 'shim_attempts_total{upstream="u",model="m",kind="ok"}', values: 0+100x40}
      - {series: 'shim_failed_calls_total{upstream="u",model="m"}', values: 0+1x40}
      - {series: 'shim_silent_failures_total{upstream="u",model="m"}', values: 0+2x40}
      - {series: 'shim_output_chars_count{upstream="u",model="m"}', values: 0+100x40}
      - {series: 'shim_output_chars_sum{upstream="u",model="m"}', values: 0+200000x10 2100000+100000x29}
      - {series: 'shim_time_to_first_token_seconds_bucket{upstream="u",model="m",le="30.0"}', values: 0+95x40}
      - {series: 'shim_time_to_first_token_seconds_bucket{upstream="u",model="m",le="60.0"}', values: 0+100x40}
      - {series: 'shim_time_to_first_token_seconds_bucket{upstream="u",model="m",le="+Inf"}', values: 0+100x40}
      - {series: 'shim_time_to_first_token_seconds_count{upstream="u",model="m"}', values: 0+100x40}
      - {series: 'shim_calls_total{upstream="u",model="quiet",kind="empty"}', values: 0+0x32 1+0x8}
      - {series: 'shim_attempts_total{upstream="u",model="quiet",kind="empty"}', values: 0+0x32 1+0x8}
      - {series: 'shim_failed_calls_total{upstream="u",model="quiet"}', values: 0+0x32 1+0x8}
      - {series: 'shim_silent_failures_total{upstream="u",model="quiet"}', values: 0+0x32 1+0x8}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 40m, exp_samples: []}

  - name: a bad morning
    interval: 1m
    input_series:
      - {series: 'shim_breaker_open{upstream="u",model="m"}', values: 0+0x29 1+0x30}
      - {series: 'shim_calls_total{upstream="u",model="m",kind="ok"}', values: 0+10x60}
      - {series: 'shim_attempts_total{upstream="u",model="m",kind="ok"}', values: 0+10x60}
      - {series: 'shim_failed_calls_total{upstream="u",model="m"}', values: 0+0x29 0+1x30}
      - {series: 'shim_silent_failures_total{upstream="u",model="m"}', values: 0+0x29 0+3x30}
      - {series: 'shim_output_chars_count{upstream="u",model="m"}', values: 0+10x60}
      - {series: 'shim_output_chars_sum{upstream="u",model="m"}', values: 0+30000x29 900000+4060x30}
      - {series: 'shim_time_to_first_token_seconds_bucket{upstream="u",model="m",le="30.0"}', values: 0+10x29 300+5x30}
      - {series: 'shim_time_to_first_token_seconds_bucket{upstream="u",model="m",le="60.0"}', values: 0+10x60}
      - {series: 'shim_time_to_first_token_seconds_bucket{upstream="u",model="m",le="+Inf"}', values: 0+10x60}
      - {series: 'shim_time_to_first_token_seconds_count{upstream="u",model="m"}', values: 0+10x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 29m, exp_samples: []}
      - expr: count by (alertname, model) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="ShimCallsFailing",model="m"}', value: 1}
          - {labels: '{alertname="ShimUpstreamDegraded",model="m"}', value: 1}
          - {labels: '{alertname="ShimSilentFailures",model="m"}', value: 1}
          - {labels: '{alertname="ShimOutputShrinking",model="m"}', value: 1}
          - {labels: '{alertname="ShimSlowFirstToken",model="m"}', value: 1}

  - name: trouble with the proxy itself
    interval: 1m
    input_series:
      - {series: 'up{job="shim",instance="a"}', values: 1 0+0x5}
      - {series: 'shim_shared_state_up{instance="b"}', values: 1 0+0x5}
      - {series: 'shim_rejected_calls_total{reason="budget"}', values: 0 0 0 1 1 1}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="ShimDown"}', value: 1}
          - {labels: '{alertname="ShimSharedStateLost"}', value: 1}
          - {labels: '{alertname="ShimBudgetSpent"}', value: 1}
