# The stars of a product review. Zhang, Zhao and LeCun (2015).
folder: SC/amazon
fields:
  - {name: title, before: "Title: ", after: "\n"}
  - {name: text, before: "Text: ", after: "\n"}
blob_ids:
  train: "5336e68ba1613d0bea976e77bc68a86ac6cca6ce"
  test: "06155095382ec90e80db4a19d451b52ad8e9707d"
  labels: "647f8e328a233a091faa548b0dc6fd3d7cf94d6b"
