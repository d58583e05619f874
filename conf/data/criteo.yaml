# Criteo's Kaggle and terabyte logs. data.path is train.txt, or a glob such as day_*.gz.
defaults:
  - table

name: criteo
label: label
min_count: 10
history: false  # it would hold every row in memory
buckets: log
split: {by: time}  # there is no time column, but the rows are in time order
fields: {i1: numeric, i2: numeric, i3: numeric, i4: numeric, i5: numeric, i6: numeric, i7: numeric, i8: numeric,
         i9: numeric, i10: numeric, i11: numeric, i12: numeric, i13: numeric}
format:
  separator: "\t"
  quote: null
  columns: [label, i1, i2, i3, i4, i5, i6, i7, i8, i9, i10, i11, i12, i13, c1, c2, c3, c4, c5, c6, c7, c8, c9, c10,
            c11, c12, c13, c14, c15, c16, c17, c18, c19, c20, c21, c22, c23, c24, c25, c26]
