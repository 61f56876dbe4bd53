name: bad-tool-calls
about: Every tool call lacks a required argument; some are also not JSON, misnamed, repeated or mixed with markup.
sources:
  - https://github.com/FoundationAgents/OpenManus/pull/989
  - https://github.com/vllm-project/vllm/pull/35906
  - https://github.com/lmstudio-ai/lmstudio-bug-tracker/issues/1756
faults:
  - {fault: invalid_arguments}
  - {fault: broken_arguments, chance: 0.3}
  - {fault: unknown_tool, chance: 0.3}
  - {fault: repeated_call, chance: 0.3}
  - {fault: markup_in_arguments, chance: 0.3}
