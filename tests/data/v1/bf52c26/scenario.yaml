version: 1
name: every-key
about: Each fault with all its fields, and then each with none.
sources: https://status.example.com/incidents/7
seed: 7
phases:
  - calls: 2
    faults:
      - {fault: truncate, keep: "30%", part: "json", at_limit: true}
      - {fault: finish_reason, to: "length"}
      - {fault: empty}
      - {fault: tiny, text: "pear"}
      - {fault: reasoning_only}
      - {fault: repetition, text: "pear", chars: 20001}
      - {fault: refusal, text: "pear"}
      - {fault: lost_call}
      - {fault: leaked_call}
      - {fault: broken_arguments}
      - {fault: invalid_arguments, how: "wrong_type"}
      - {fault: unknown_tool, name: "pear"}
      - {fault: repeated_call, times: 3}
      - {fault: recompress_retrieval, tools: "pear", marker: "<<ref:{hash},{size}>>", ask_again: false}
      - {fault: cut_tool_results, chars: 401}
      - {fault: drop_history, keep: 3, orphans: true}
      - {fault: inflate_summary, factor: 2.12}
      - {fault: pad_field, field: "pear", chars: 4001}
      - {fault: drop_usage}
      - {fault: zero_usage}
      - {fault: freeze_usage, input: 1235, output: 58}
      - {fault: inflate_usage, factor: 11}
      - {fault: cut_stream, at: "end"}
      - {fault: error_event, at: "end", status: 502}
      - {fault: corrupt_frame}
      - {fault: repeated_frame}
      - {fault: tool_index, how: "missing"}
      - {fault: http_error, status: 502, retry_after: "750ms", message: "pear", code: "pear"}
      - {fault: error_in_200, status: 502, message: "pear"}
      - {fault: html_page, status: 502}
      - {fault: stall, at: "end", lasts: "750ms", keep_alive: true, every: "750ms"}
      - {fault: slow_drip, every: "750ms"}
      - {fault: latency, delay: "750ms", jitter: "750ms"}
      - {fault: bandwidth, bytes_per_second: 10001}
      - {fault: slice, size: 17, variation: 1, delay: "750ms"}
      - {fault: disconnect, at: "end", after: "750ms"}
      - {fault: tcp_reset, at: "end", after: "750ms"}
  - lasts: 30s
    faults:
      - fault: truncate
      - fault: finish_reason
      - fault: empty
      - fault: tiny
      - fault: reasoning_only
      - fault: repetition
      - fault: refusal
      - fault: lost_call
      - fault: leaked_call
      - fault: broken_arguments
      - fault: invalid_arguments
      - fault: unknown_tool
      - fault: repeated_call
      - fault: recompress_retrieval
      - fault: cut_tool_results
      - fault: drop_history
      - fault: inflate_summary
      - fault: pad_field
      - fault: drop_usage
      - fault: zero_usage
      - fault: freeze_usage
      - fault: inflate_usage
      - fault: cut_stream
      - fault: error_event
      - fault: corrupt_frame
      - fault: repeated_frame
      - fault: tool_index
      - fault: http_error
      - fault: error_in_200
      - fault: html_page
      - fault: stall
      - fault: slow_drip
      - fault: latency
      - fault: bandwidth
      - fault: slice
      - fault: disconnect
      - fault: tcp_reset
  - faults:
      - fault: empty
        chance: 25%
        when: {model: "glm-*", host: "*.example.com", path: "*/completions", tool: read_*, stream: true, prompt: pears}
replies:
  - {when: {prompt: weather}, text: Sunny.}
  - {when: {prompt: score}, json: {score: 3}}
  - {when: {tool: write_file}, call: {name: write_file, arguments: {path: a.md}}}
