# The relation between two words. Super-NaturalInstructions, Wang et al. (2022).
benchmark: superni
folder: task1510_evalution_relation_extraction
blob_ids:
  train: "b14dfa5c9b478b22ef1fd211ff1003e2d67fa523"
  test: "a8f3dfe7a0162c1f23a1ac0fc78407f7a0cde092"
