# The answer to a science question. Super-NaturalInstructions, Wang et al. (2022).
benchmark: superni
folder: task591_sciq_answer_generation
blob_ids:
  train: "e35c21d69b6ed90af9401610389648aa5f13b0cd"
  test: "b252d9f3f77a7da05d55b0372c519a1f75c89219"
