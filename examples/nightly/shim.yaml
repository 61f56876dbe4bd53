upstream: simulator
expect_call: run_checks
max_conversation_calls: 6
alert_on: [tool-loop]
