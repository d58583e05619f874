# data.path is the unpacked folder.
defaults:
  - movielens

name: movielens_10m
file: ratings.dat
user: user
item: item
time: time
format: {separator: "::", quote: null, columns: [user, item, rating, time]}
items:
  path: movies.dat
  format: {separator: "::", quote: null, columns: [item, title, genres]}
