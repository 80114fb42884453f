# Whether a word has the same sense in two sentences. Pilehvar and Camacho-Collados (2019).
folder: WiC/WiC
fields:
  - {name: word, before: "word: ", after: "\n", fixed: true}
  - {name: sentence1, after: "\n"}
  - {name: sentence2}
keyword: word
blob_ids:
  train: "2a0b421cfc974e1860c5bca6fc2631f3d1a393e5"
  test: "f8bd891b9a448ebc0f51b5ddedcb08e6bbd837f6"
  labels: "c94cbaa2fc1f2f45808d8ce54752125e58a7f3f8"
