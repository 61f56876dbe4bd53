version: 1
listen: 127.0.0.1:9000
token_env: PROXY_TOKEN
upstream: main
upstreams:
  main:
    url: https://llm.example.com/v1
    key_env: MAIN_KEY
    key_header: api-key
    model: large
    fallback: spare
  spare: https://spare.example.com/v1
upstream_ca: company.pem
fallback_key_env: SPARE_KEY
fallback_model: small
attempts: 2
backoff: 250ms
hold: full
stall: 90s
min_chars: 20
expect_json: true
observe: true
fallback: [spare]
actions: {refused: error, empty: forward}
enforce: [schema-violation, tool_loop]
must_survive: [order_id, café order]
compression_markers: ['\[ref \d+\]']
retrieval_tools: expand_*
rules:
  - when: {model: "glm-*", host: localhost}
    attempts: 2
    backoff: 250ms
    hold: full
    stall: 90s
    min_chars: 20
    expect_json: true
    observe: true
    fallback: [spare]
    actions: {refused: error, empty: forward}
    enforce: [schema-violation, tool_loop]
    must_survive: [order_id, café order]
    compression_markers: ['\[ref \d+\]']
    retrieval_tools: expand_*
breaker: {failures: 3, cooldown: 2m}
patience: 45s
drain: 10s
max_calls: 1000
max_total_tokens: 2000000
max_conversation_calls: 50
max_conversation_tokens: 100000
journal: calls.jsonl
record: calls.jsonl.gz
replay: earlier.jsonl.gz
scenario: outage
intercept: true
intercept_host: ["*.example.com:8443"]
toxiproxy_api: 127.0.0.1:8474
log: json
webhook: https://hooks.example.com/orchard
otel: true
state: redis://redis.example.com:6379/0
