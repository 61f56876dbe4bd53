name: context-overflow
about: A request is too long for its model, and so is any other that is not a tenth shorter.
faults:
  - {fault: context_overflow}
