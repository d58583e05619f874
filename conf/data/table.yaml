name: table

# One source to split, or given parts. A source is a file, a folder or a glob.
path: null
file: null  # the files to take when `path` is a folder; null: all
train: null
valid: null  # a part that is not given is cut from `train`
test: null

# The columns with a role. With neither `label` nor `rating`, every row is a positive event, and the job is ranking.
label: null
positive: null  # the values of `label` that count as a click, such as [cart, buy]; null: it holds 1 and 0
rating: null
liked: null  # with no label, a rating of at least this is a click
unrated: null  # ratings that mean "not rated", whose rows are left out; null: stop at any that is off the scale
user: null
item: null
time: null
weight: null  # how much each row counts, such as its plays; null: all the same
repeats: null  # whether recommendations may offer an item again; null: if users often come back in the training rows

# Every other column is a field.
ignore: []
fields: {}  # column: categorical | numeric | multi, or {kind, min_count, hash_buckets, buckets, separator}
derive: {}  # new column: a cross such as [user, genres], or SQL such as "1 - price / list_price"
calendar: []  # fields from the time: hour, weekday, day, month
min_count: 1  # rarer values share their field's fallback
hash_buckets: null  # hash values into this many rows for each field, with no vocabulary
buckets: quantile  # for numbers: quantile or log
quantiles: 32
list_separator: "|"

# Features of earlier rows or, with no time, of other rows. `history: false` turns them off.
history:
  keys: null  # fields and crosses, such as [user, [user, genres]]; null: the user, the item and those that help
  features: null  # for each key: count, rate, surprise, gap, recent_N; null: those that suit it
  delay: 0s  # how long an outcome takes to arrive, such as 30m or 2d
  items: 20  # of the user's latest, for `din`
  stale: 0.25  # the share of training rows that miss their latest events, as rows scored without --history do

decimal: null  # "." or ","; null: whichever the cells show
time_format: null  # epoch, day first, month first, or a pattern; null: whichever the cells show

format: &format
  kind: null  # text, parquet, jsonl or libfm, where the file's name does not say
  encoding: utf-8
  separator: null  # null: a comma, tab, semicolon, bar or space, whichever the header has
  quote: '"'
  columns: null  # names for a file with no header
  feature_index: null

# Side tables, joined by key. A path is looked for beside the main file first.
users: {path: null, key: null, format: *format}
items: {path: null, key: null, format: *format}

split:
  by: null  # time, user_time, last_n or random; null: time if there is a time column, else random
  valid: 0.1
  test: 0.1
  valid_from: null  # cut-off dates, in place of the fractions
  test_from: null
  n: 1  # for last_n
  seed: 0  # for random, and for dividing a moment that a split by time has to cut
