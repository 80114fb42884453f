# An answer from a passage. Super-NaturalInstructions, Wang et al. (2022).
benchmark: superni
folder: task002_quoref_answer_generation
blob_ids:
  train: "6d501b89bafa011766d666e853088a57dd6de587"
  test: "121a5b8f6157e75775994273507325b568f8599a"
