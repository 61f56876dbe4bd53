about: The verdicts of 18 recorded calls, in order.
phases:
  - calls: 4  # ok
  - calls: 1  # empty, silent
    faults:
      - {fault: empty}
  - calls: 1  # truncated, silent
    faults:
      - {fault: truncate}
      - {fault: finish_reason, to: stop}
  - calls: 1  # error
    faults:
      - {fault: http_error, status: 429}
  - calls: 1  # error
    faults:
      - {fault: http_error, status: 401}
  - calls: 1  # interrupted, silent
    faults:
      - {fault: disconnect, at: middle}
  - calls: 1  # ok
    faults:
      - {fault: drop_usage}
  - calls: 1  # stalled, silent
    faults:
      - {fault: stall, at: first_token}
  - calls: 3  # ok
  - calls: 1  # truncated
    faults:
      - {fault: truncate, at_limit: true}
  - calls: 3  # ok
