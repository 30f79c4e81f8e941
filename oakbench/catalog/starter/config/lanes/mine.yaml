# Run it with `oakbench run mine --data DIR`. Its scenarios are in scenarios/mine.yaml.
schema_version: 1
description: A lane of your own.

profiles:
  micro:
    rounds: 10
    scenarios:
      edit_and_snapshot: {files: 50}
  gate:
    repeats: 6
    rounds: 20
    scenarios:
      edit_and_snapshot: {files: 50}
