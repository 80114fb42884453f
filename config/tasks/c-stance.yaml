# The stance of a Chinese post. Zhao et al. (2023).
benchmark: trace
folder: C-STANCE
metric: trace_accuracy
text_after: "\n文本：\n"
suffix: "\n态度："
fields:
  - {name: text}
  - {name: target, before: "\n对象：\n"}
blob_ids:
  train: "b2a3540401d57575dbfe20ad3c9117517da8e042"
  test: "5ec14134a6d4c5b7e4fc804a6e042cb8abd6fa8e"
