about: Stands in for the provider on a bad night.
faults:
  - {fault: claimed_call, when: {tool: run_checks}}
  - {fault: unknown_tool, name: get_changes, when: {tool: list_changes}}
