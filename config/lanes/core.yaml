schema_version: 1
description: Local operations, one at a time, on generated trees and histories.
required_keys: [store_bytes, store_disk_bytes]
ungated:
  process.spawn: [stdout_bytes, output_tokens]  # a longer version number is no regression
repo_scenario: project_history

profiles:
  micro:
    description: A first comparison, on a small source tree.
    rounds: 10
    settle: false
    timeout_s: 30
    scenarios:
      many_small_files: {files: 300}

  gate:
    description: Every family of work, at the smallest sizes that show a regression in it.
    rounds: 10
    repeats: 6
    screened:
      # Other operations do the same kinds of work.
      "*":
        [process.spawn, tiny_text/status.clean, clone.full, file.rename, snapshot.checkout, objects.walk, objects.read,
         wide_tree]
      oak: [diff.renames]  # it takes ten times as long as any other
      # jj's calls take several times as long as git's, so the budget holds one operation of each family.
      jj:
        [repo.init, snapshot.initial, branch.create, restore.all,
         one_binary/snapshot.dirty, log.walk, log.graph, snapshot.describe, branch.containing, log.search, log.messages,
         log.patches, diff.paths, diff.renames, files.list, file.show, files.search, branch.base, branch.merge,
         tree.clean, tag.list, branch.delete, store.gc, clone.shallow]
    settle: false
    timeout_s: 30
    scenarios:
      tiny_text: {files: 20}
      one_binary:
      long_history:
      file_history:
      diverged_branches:
      ignored_files:
      wide_tree:
      many_refs:
      loose_objects:
      packed_objects:
      served_repository:

  smoke:
    description: Every scenario and track once over, to see that they work.
    rounds: 3
    tracks: [agent-default, core-equivalent]
    timeout_s: 60
    background_wait_s: 30
    scenarios:
      tiny_text: {files: 20}
      many_small_files: {files: 1_000}
      project:
      one_binary:
      wide_dirty_tree: {files: 500}
      few_large_binaries: {files: 2, file_bytes: 4_000_000}
      many_large_binaries: {files: 8, file_bytes: 1_000_000}
      deep_history: {commits: 30}
      long_history: {commits: 200}
      file_history: {commits: 100, files: 40, moved_files: 20}
      diverged_branches:
      ignored_files: {ignored: 60}
      wide_tree: {files: 100}
      many_refs: {branches: 20, tags: 20}
      loose_objects:
      packed_objects: {commits: 40}
      served_repository: {commits: 40}

  standard:
    description: The sizes to publish.
    rounds: 10
    warmup: true
    tracks: [agent-default, core-equivalent]
    timeout_s: 300
    background_wait_s: 120
    scenarios:
      tiny_text: {files: 20}
      many_small_files: {files: 5_000}
      wide_dirty_tree: {files: 2_000}
      few_large_binaries: {files: 2, file_bytes: 24_000_000}
      many_large_binaries: {files: 24, file_bytes: 2_000_000}
      deep_history: {commits: 200}

  large:
    description: Sizes at which designs part ways. Takes hours.
    rounds: 6
    tracks: [agent-default, core-equivalent]
    timeout_s: 3600
    background_wait_s: 1800
    scenarios:
      many_small_files: {files: 50_000}
      wide_dirty_tree: {files: 20_000}
      few_large_binaries: {files: 2, file_bytes: 1_000_000_000}
      many_large_binaries: {files: 200, file_bytes: 8_000_000}
      deep_history: {commits: 2_000}

  history:
    description: Histories and trees of the size of a large project.
    rounds: 10
    warmup: true
    timeout_s: 600
    background_wait_s: 120
    scenarios:
      long_history: {commits: 50_000, tags: 200}
      file_history: {commits: 10_000, files: 2_000, moved_files: 500, long_file_lines: 20_000}
      diverged_branches: {commits: 2_000, files: 2_000, moved_files: 500}
      ignored_files: {files: 2_000, ignored: 10_000, depth: 8}
      wide_tree: {files: 10_000}
      many_refs: {commits: 2_000, branches: 5_000, tags: 2_000}
      loose_objects: {commits: 1_000, files: 200}
      packed_objects: {commits: 50_000}
      served_repository: {commits: 20_000, files: 500}
