# Inference between two sentences. Williams, Nangia and Bowman (2018).
folder: NLI/MNLI
fields:
  - {name: premise, before: "sentence 1: ", after: "\n"}
  - {name: hypothesis, before: "sentence 2: "}
unlabelled: "-"  # the annotators reached no majority
blob_ids:
  train: "7051cb0145c7dd70572581b9a0021a68ba4099fc"
  test: "0295bdfa4f323a1919451f45fa015e3fa7c7c699"
  labels: "35b498247fffa71bf7be5413a4425535b5f89465"
