# Yes-or-no questions on a passage. Clark et al. (2019).
folder: BoolQA/BoolQA
fields:
  - {name: question, before: "question: ", after: "\n"}
  - {name: passage, before: "passage: "}
blob_ids:
  train: "14430c7210eb587b4b403eb83ab1f9cb06875dba"
  test: "de9b9d2b3013b78a1e71480c6617358061052671"
  labels: "c94cbaa2fc1f2f45808d8ce54752125e58a7f3f8"
