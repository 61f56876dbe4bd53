name: bad-embeddings
about: One response of embeddings lacks a row, and the next has a vector of zeros. Both have status 200.
phases:
  - calls: 1
    faults:
      - {fault: missing_row}
  - calls: 1
    faults:
      - {fault: zero_vector}
