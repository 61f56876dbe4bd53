name: silent-failure-on-truncated
about: "Ended in silent-failure on truncated at stage 1."
phases:
  - calls: 1
    faults:
      - {fault: truncate}
