# yaml-language-server: $schema=./scenario.schema.json
#
# Every fault and its fields:  shim scenario faults
# What this file does:         shim scenario show --preview FILE
# Run a pipeline against it:   shim chaos FILE -- python pipeline.py

about: Two replies are cut short and mislabelled, and then some are empty.
seed: 1                          # the same seed and the same requests give the same faults

phases:                          # one after another; a phase without faults is healthy
  - calls: 2                     # upstream calls, retries included; or `lasts: 30s`
    faults:                      # applied in order to each call
      - {fault: truncate, keep: 40%}
      - {fault: finish_reason, to: tool_calls}

  - faults:                      # no bound, so it runs to the end
      - fault: empty
        chance: 25%
        # when: {model: "gpt-*", stream: true}    # also host, path, tool and prompt

# What the simulator says, if your pipeline expects something that only its prompt describes:
# replies:
#   - when: {prompt: "yes or no"}
#     text: "yes"
