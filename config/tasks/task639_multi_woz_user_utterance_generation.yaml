# A customer's turn in a dialogue. Super-NaturalInstructions, Wang et al. (2022).
benchmark: superni
folder: task639_multi_woz_user_utterance_generation
blob_ids:
  train: "9cc092cada81582414ce7bf6c3bf5e52bf04a2b1"
  test: "340b98f7fad69cd7eed55d21d9c808597984b8d8"
