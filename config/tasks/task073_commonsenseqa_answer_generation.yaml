# A choice among five answers. Super-NaturalInstructions, Wang et al. (2022).
benchmark: superni
folder: task073_commonsenseqa_answer_generation
blob_ids:
  train: "fd414db0a9d10c22ce55c5a4344ebad0875efaf6"
  test: "50087e8f8e65bd499120070f4c51cbdd9c24db5c"
