# The sentiment of a film review. Super-NaturalInstructions, Wang et al. (2022).
benchmark: superni
folder: task363_sst2_polarity_classification
blob_ids:
  train: "e2a782364f4ee8f451c8abaf981439cb89526979"
  test: "6a7401511cd696db8f7a130d0fb73750408e125f"
