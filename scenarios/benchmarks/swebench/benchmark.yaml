name: swebench
description: Resolve reported issues. The bundled task is oakbench's own; --dataset reads SWE-bench itself.
primary_metric: reward
source: {type: harbor, revision: "2", path: tasks}
solvers: [reference, "pipeline:swebench"]
dependencies: [bash, python3]
# --dataset takes the published Parquet or Arrow, or JSON Lines. A project that is not in repositories/ is cloned.
dataset:
  name: SWE-bench Verified
  url: https://github.com/SWE-bench/SWE-bench
  source: {type: swebench, revision: verified, files: {test: test.jsonl}, repositories: repositories}
