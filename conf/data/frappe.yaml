defaults:
  - libfm

name: frappe
user: user
item: item
fields: {cost: categorical}
format:
  columns: [label, user, item, daytime, weekday, weekend, place, cost, weather, country, city]
