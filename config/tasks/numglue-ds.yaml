# Arithmetic with knowledge of a domain. Mishra et al. (2022).
benchmark: trace
folder: NumGLUE-ds
metric: trace_accuracy
text_after: "\nQuestion:\n"
suffix: "\nAnswer:"
blob_ids:
  train: "c4703de33422e5cf600f32b81bdf6b8b6e8c49f0"
  test: "86ecf4a41fdcd6e7b7f04ba6b14f1594e340b87b"
