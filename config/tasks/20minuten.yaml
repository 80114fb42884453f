# A German news article, simplified. Rios et al. (2021).
benchmark: trace
folder: 20Minuten
metric: trace_sari
text_after: "\nParagraph:\n"
suffix: "\n\nSimplification:"
blob_ids:
  train: "be46f7f15cc12a61849cc364c96a5b1f68a93ad2"
  test: "07820bcf7139191828c35b2b5bf377294c7d8179"
