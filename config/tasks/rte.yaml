# Textual entailment; `contradiction` stands for all that is not entailed. Dagan, Glickman and Magnini (2005).
folder: NLI/RTE
fields:
  - {name: premise, before: "sentence 1: ", after: "\n"}
  - {name: hypothesis, before: "sentence 2: "}
blob_ids:
  train: "64bf411495f98e34f744c1d2757c959c19d05bff"
  test: "4d78479bc8b067075c39cbe1772c662bb44a6556"
  labels: "bfad21d93775c46f579cdc987ad2c1087401a043"
