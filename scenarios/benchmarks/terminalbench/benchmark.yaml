name: terminalbench
description: Do jobs in a terminal. The bundled task is oakbench's own; --dataset reads Terminal-Bench 2.1.
primary_metric: reward
source: {type: harbor, revision: "2", path: tasks}
solvers: [reference, "pipeline:terminalbench"]
dependencies: [bash, python3]
# Harbor tasks. Each names a container image, so they need Podman or Docker.
dataset:
  name: Terminal-Bench 2.1
  url: https://github.com/harbor-framework/terminal-bench-2-1
  source: {type: harbor, revision: "2.1", path: tasks}
