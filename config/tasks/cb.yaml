# Whether a speaker is committed to a clause. De Marneffe, Simons and Tonhauser (2019).
folder: NLI/CB
fields:
  - {name: premise, before: "sentence 1: ", after: "\n"}
  - {name: hypothesis, before: "sentence 2: "}
blob_ids:
  train: "12fa0454815334621e517fce092b01f301ec5fd8"
  test: "48c0c2e31bedd7dde7fc7b6608260406979c33b7"
  labels: "e35c6f5565e71c4029f1a1676eeb9382b741f427"
