schema_version: 1
description: Starting work on a served repository, lazily and with a full clone.
required_keys: [wire_bytes, disk_bytes]
gated_metrics: [wall_ms, peak_rss_bytes, tool_calls, information_recall, wire_bytes, disk_bytes]

profiles:
  micro:
    description: A first comparison, on 2.4 MB.
    rounds: 7
    timeout_s: 30
    scenarios:
      lazy_checkout:
      full_clone:

  gate:
    description: Short trials, so that a gate fits many rounds in its budget.
    rounds: 20
    timeout_s: 30
    scenarios:
      lazy_checkout:

  standard:
    description: The sizes to publish, on 200 MB.
    rounds: 10
    warmup: true
    timeout_s: 600
    background_wait_s: 120
    scenarios:
      lazy_checkout: {files: 2_000, file_bytes: 100_000}
      full_clone: {files: 2_000, file_bytes: 100_000}
