name: gsm8k
description: School word problems, in the format of GSM8K.
instructions: Solve the problem, and end your answer with the number alone on the last line.
source:
  type: jsonl
  revision: "1"
  files: {test: test.jsonl}
dataset:
  name: GSM8K
  url: https://github.com/openai/grade-school-math
  source:
    type: jsonl
    revision: "3101c7d"
    files: {train: grade_school_math/data/train.jsonl, test: grade_school_math/data/test.jsonl}
grader: {type: number}
