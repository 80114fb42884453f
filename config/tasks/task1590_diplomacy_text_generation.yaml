# The next message in a game of Diplomacy. Super-NaturalInstructions, Wang et al. (2022).
benchmark: superni
folder: task1590_diplomacy_text_generation
blob_ids:
  train: "372e22f4d5f10969227b91832fc0a1d8d4d54bf1"
  test: "493c33005bb33f0a0b55b56fc94756e334b08a2b"
