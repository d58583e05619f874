# The CSV editions: latest, 20M, 25M, 32M. data.path is the unpacked folder.
defaults:
  - table

name: movielens
file: ratings.csv
rating: rating
liked: 4
user: userId
item: movieId
time: timestamp
items: {path: movies.csv}
ignore: [title]
fields: {genres: multi}
split: {by: user_time}
