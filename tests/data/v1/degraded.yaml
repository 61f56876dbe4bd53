about: The verdicts of 8 recorded calls, in order.
phases:
  - calls: 1  # empty, silent
    faults:
      - {fault: empty}
  - calls: 1  # empty, silent
    faults:
      - {fault: reasoning_only}
  - calls: 1  # ok
    faults:
      - {fault: drop_usage}
  - calls: 1  # ok
    faults:
      - {fault: zero_usage}
  - calls: 1  # degenerate
    faults:
      - {fault: repetition}
  - calls: 1  # degenerate
    faults:
      - {fault: repetition, text: "\n"}
  - calls: 1  # truncated, silent
    faults:
      - {fault: truncate}
      - {fault: finish_reason, to: tool_calls}
  - calls: 1  # truncated, silent
    faults:
      - {fault: truncate, at_limit: true}
      - {fault: finish_reason, to: stop}
