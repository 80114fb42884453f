# The summary of a chat. Super-NaturalInstructions, Wang et al. (2022).
benchmark: superni
folder: task1572_samsum_summary
blob_ids:
  train: "3c0078026276889174d583593a5234be149b5ff7"
  test: "0bd86bc31f04f042e842e60ba3d7b1137c0479cc"
