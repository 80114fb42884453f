# The stars of a business review. Zhang, Zhao and LeCun (2015).
folder: SC/yelp
fields:
  - {name: text, before: "Text: ", after: "\n"}
blob_ids:
  train: "703671e733fcf26b0971d62446657e58b3498aa6"
  test: "4783bfd68806a6ed714ef8bbe3306cbe492ece9c"
  labels: "647f8e328a233a091faa548b0dc6fd3d7cf94d6b"
