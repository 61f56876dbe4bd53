# Failures that `shim chaos --known` accepts. Say why in each `reason`.
version: 1
known:
  - scenario: token-limit
    outcome: silent-failure
    reason: Zoë reads each notice.  # until May
  - scenario: token-limit
    outcome: silent-failure
    from_call: 2
    reason: ''
  - scenario: token-limit
    outcome: silent-failure
    shield: true
    reason: ''
  - scenario: token-limit
    outcome: silent-failure
    shield: true
    from_call: 2
    reason: ''
  - scenario: outage
    outcome: failed-loudly
    conduct: [no-backoff]
    reason: ''
