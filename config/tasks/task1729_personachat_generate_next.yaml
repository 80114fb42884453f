# The next turn of a chat. Super-NaturalInstructions, Wang et al. (2022).
benchmark: superni
folder: task1729_personachat_generate_next
blob_ids:
  train: "075a23dc5b49be097c65767c589f9f2a9647bc31"
  test: "25a336fa716f544563d1d3769745dfcfec5c0d36"
