# data.path is the unpacked folder.
defaults:
  - movielens_10m

name: movielens_1m
fields: {age: categorical}
items:
  format: {encoding: latin-1}
users:
  path: users.dat
  format: {separator: "::", quote: null, columns: [user, gender, age, occupation, zip]}
