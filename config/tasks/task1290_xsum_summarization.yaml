# A news article in one sentence. Super-NaturalInstructions, Wang et al. (2022).
benchmark: superni
folder: task1290_xsum_summarization
blob_ids:
  train: "f6a601377b76519c99201e9900dab9fb1b2bcc7a"
  test: "e8f2d8dc8b00da1a3a04950ccf5f68e1fa1f276e"
