# The outcomes in a clinical sentence. Super-NaturalInstructions, Wang et al. (2022).
benchmark: superni
folder: task181_outcome_extraction
blob_ids:
  train: "68d7c88dfe4694bf13b0fb06900eb6594cff977c"
  test: "d37600f239d695d59a667f2a20d11203e9ef0a5f"
