# data.path is the labelled file: train, or train.gz.
defaults:
  - table

name: avazu
label: click
time: hour
time_format: "%y%m%d%H"
calendar: [hour, weekday]
ignore: [id]
min_count: 2
history: false  # it would hold every row in memory
format:
  columns: [id, click, hour, c1, banner_pos, site_id, site_domain, site_category, app_id, app_domain, app_category,
            device_id, device_ip, device_model, device_type, device_conn_type, c14, c15, c16, c17, c18, c19, c20, c21]
