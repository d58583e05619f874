_target_: crossfield.models.gbdt.GBDT
name: gbdt
task: null  # click or rating; null: clicks if data.label is set, else ratings
categories: 10000  # of each field; rarer values count as missing
list_values: 32  # of each multi-valued field, the commonest get a column

solver:
  _target_: crossfield.training.boosting.Boosting
  trees: 20  # in an epoch
  memory_gib: 4.0  # past this, or half of the machine's memory, it trains on a sample
  params:  # LightGBM's own; add any other with a plus
    learning_rate: 0.1
    num_leaves: 31
    lambda_l2: 10.0
    # null: cautious where history features give the ids' rates already, and free to split on rare ids where not
    min_data_in_leaf: null
    feature_fraction_bynode: null
    cat_smooth: null
    cat_l2: null
    min_data_per_group: null
    max_cat_threshold: null

search:
  model.solver.params.learning_rate: tag(log, interval(0.02, 0.2))
  model.solver.params.num_leaves: tag(log, int(interval(4, 255)))
  model.solver.params.min_data_in_leaf: tag(log, int(interval(5, 300)))
  model.solver.params.lambda_l2: tag(log, interval(0.1, 300.0))
  model.solver.params.feature_fraction_bynode: interval(0.3, 1.0)
  model.solver.params.cat_smooth: tag(log, interval(1.0, 200.0))
