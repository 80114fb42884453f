# Whether two questions ask the same. Iyer, Dandekar and Csernai (2017).
folder: QQP/QQP
fields:
  - {name: question1, before: "first sentence: ", after: "\n"}
  - {name: question2, before: "second sentence: "}
blob_ids:
  train: "d0f46e45ba75dcfcae47ea380356bd695140c36b"
  test: "1fb3020b4655aa54c74074785cc35f5ade393c3b"
  labels: "464cc7f4820eb5def8282fef5ad3ed74e54b0e21"
