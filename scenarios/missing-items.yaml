name: missing-items
about: Every list whose length the request fixes lacks one item. The reply is valid, and ends normally.
faults:
  - {fault: missing_item}
