# libFM lines whose fields are named in an index beside them. Set data.train and data.test, or data.path.
defaults:
  - libfm

name: ipinyou
min_count: 2
fields: {slotprice: categorical}
format: {feature_index: featindex.fm.txt}
