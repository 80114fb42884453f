# The likelier cause or effect. Roemmele, Bejan and Gordon (2011).
folder: COPA/COPA
fields:
  - {name: question, before: "Which sentence is the ", fixed: true}  # cause or effect
  - {name: premise, before: " of \"", after: "\"? Choose one between A and B.\n"}
  - {name: choice1, before: "A: ", after: "\n"}
  - {name: choice2, before: "B: "}
blob_ids:
  train: "69bc50fee02e7197ea68c60f80e76f44ece31429"
  test: "0afde22eee567d7749443651d0ab8bc6bb56df17"
  labels: "21df2a72953868047e8c360a5cfaf21b920e52dd"
