# The next line of Python code. Through CodeXGLUE, Lu et al. (2021).
benchmark: trace
folder: Py150
metric: trace_edit_similarity
text_after: "<s> "
suffix: " <EOL>"
cut: start
blob_ids:
  train: "84622085bc162dd1407cabfe6915a22c0f64ff18"
  test: "772abd3cc9222c6245520b0b9fa293f0a58ef18d"
