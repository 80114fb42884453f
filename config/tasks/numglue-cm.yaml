# Arithmetic with common sense. Mishra et al. (2022).
benchmark: trace
folder: NumGLUE-cm
metric: trace_accuracy
text_after: "\nQuestion:\n"
suffix: "\nAnswer:"
blob_ids:
  train: "0f75b2a53bcfcce22b43bfee24b699c8f0f40c8f"
  test: "56d5209d38536d95ba1886604dc3a5effdb91bd2"
