schema_version: 1
description: Several workers commit at once, and each of their files is accounted for.
required_keys:
  [attempts_exact, attempts_absorbed, attempts_stranded, attempts_locked, attempts_failed, attempts_lost,
   attempts_given_up, retries, verified_commits_per_s, latency_p50_ms, latency_p95_ms, repository_sound]
gated_metrics: [verified_commits_per_s, latency_p95_ms, peak_rss_bytes, store_bytes]
noisy_metrics:
  tool_calls: &race The outcome of a race decides how many tries it takes.
  stdout_bytes: *race
  stderr_bytes: *race
  command_tokens: *race
  output_tokens: *race
repo_scenario: shared_checkout_by_path

profiles:
  micro:
    description: Each way to share a repository, with enough rounds for an interval.
    rounds: 8
    workers: [4]
    timeout_s: 30
    scenarios: &all
      shared_checkout:
      shared_checkout_by_path:
      workspace_each:
      one_remote:

  gate:
    description: The race whose outcome is steady enough to judge.
    rounds: 10
    workers: [4]
    timeout_s: 30
    scenarios:
      workspace_each:

  standard:
    description: The sizes to publish.
    rounds: 10
    workers: [2, 8, 32]
    timeout_s: 300
    background_wait_s: 120
    scenarios: *all
