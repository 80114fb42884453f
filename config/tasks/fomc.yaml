# A central bank's stance. Shah et al. (2023).
benchmark: trace
folder: FOMC
metric: trace_accuracy
text_after: "\nText:\n"
suffix: "\nStance:"
blob_ids:
  train: "579446e0826c0913fd1139bcd3b793eb54a6dd05"
  test: "4c5698ceef93b2ae60221f08ab5bcc72d0df2ff7"
