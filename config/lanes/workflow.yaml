schema_version: 1
description: Scripted jobs of a coding agent, with their time and the tokens of their output.
required_keys: [pipe_faults]
summary_metrics: [output_tokens, wall_ms]
gated_metrics:
  [wall_ms, total_cpu_ms, peak_rss_bytes, store_bytes, tool_calls, output_tokens, information_recall, pipe_faults,
   history_snapshots, instructions]
ungated:  # they do not run the subject
  test.failing: [wall_ms, total_cpu_ms, peak_rss_bytes, store_bytes, instructions]
  test.passing: [wall_ms, total_cpu_ms, peak_rss_bytes, store_bytes, instructions]
  manifest.build: [wall_ms, total_cpu_ms, peak_rss_bytes, store_bytes, instructions]
repo_scenario: bugfix_test_loop

profiles:
  micro:
    description: Every job on a small tree, with the fewest rounds that give an interval.
    rounds: 7
    timeout_s: 30
    scenarios:
      bugfix_test_loop:
      wide_config_refactor:
      large_asset_manifest:
      history_archaeology:
      isolated_parallel_tasks:
      merge_conflict:
      recovery:
      clone_edit_push_pull:
      piped_reads:

  gate:
    description: Short recipes, so that a gate fits many rounds in its budget.
    rounds: 10
    timeout_s: 30
    scenarios:
      bugfix_test_loop:
      history_archaeology:
      recovery:
      clone_edit_push_pull:

  standard:
    description: The sizes to publish.
    rounds: 10
    warmup: true
    tracks: [agent-default, core-equivalent]
    timeout_s: 300
    background_wait_s: 120
    scenarios:
      bugfix_test_loop: {files: 2_000}
      wide_config_refactor: {files: 500}
      large_asset_manifest: {files: 8, file_bytes: 8_000_000}
      history_archaeology: {files: 50, commits: 200}
      isolated_parallel_tasks: {files: 2_000}
      merge_conflict: {files: 2_000}
      recovery: {files: 2_000}
      clone_edit_push_pull: {files: 2_000}
      piped_reads: {files: 500}
