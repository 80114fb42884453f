# The topic of a news item. Zhang, Zhao and LeCun (2015).
folder: TC/agnews
fields:
  - {name: title, before: "Title: ", after: "\n"}
  - {name: text, before: "Text: ", after: "\n"}
blob_ids:
  train: "22dfdf072e580c47e5c3c2d97efa5abfca853979"
  test: "6a3a6265cf5d7eda03884b7851cf542559de68f6"
  labels: "a5da0b793e0b85cf8997b717c71a16c4836a5c7b"
