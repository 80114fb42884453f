# The kind of thing that a Wikipedia abstract describes. Zhang, Zhao and LeCun (2015).
folder: TC/dbpedia
fields:
  - {name: title, before: "Title: ", after: "\n"}
  - {name: text, before: "Text:  ", after: "\n"}
blob_ids:
  train: "fa31f7f2b3037640dc1e9e84959e507aca169549"
  test: "d9cd947dd5e1df0290484564e946320d81dcaf8b"
  labels: "4c2c58499965cf20eea9374496b19610c34b63de"
