# data.path is the unpacked folder. For a published fold, set data.train=.../u1.base data.test=.../u1.test instead.
defaults:
  - table

name: movielens_100k
file: u.data
rating: rating
liked: 4
user: user
item: item
time: time
ignore: [title, video_date, url]
split: {by: user_time}
format: {separator: "\t", quote: null, columns: [user, item, rating, time]}
users:
  path: u.user
  format: {separator: "|", quote: null, columns: [user, age, gender, occupation, zip]}
items:
  path: u.item
  format:
    encoding: latin-1
    separator: "|"
    quote: null
    columns: [item, title, date, video_date, url, unknown, action, adventure, animation, children, comedy, crime,
              documentary, drama, fantasy, film_noir, horror, musical, mystery, romance, sci_fi, thriller, war, western]
