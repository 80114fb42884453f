# The topic of a question and its best answer. Zhang, Zhao and LeCun (2015).
folder: TC/yahoo
fields:
  - {name: title, before: "Title: ", after: "\n", optional: true}
  - {name: question, before: "Question: ", after: "\n"}
  - {name: answer, before: "Answer: ", after: "\n"}
blob_ids:
  train: "ba092987523a63eeb242dc4f52f623da3e837ab1"
  test: "171cfbdce0d6e62c5ea3fa69b959b0843e6fb665"
  labels: "ed2fb4c33d1f88d4647431feebe9086070d13045"
