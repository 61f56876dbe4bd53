name: retired-model
about: The first model that is asked for is gone for good. Any other still answers.
faults:
  - {fault: retired_model}
