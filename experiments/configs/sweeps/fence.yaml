# A standard W&B sweep file. Its trials are short enough for a CPU.
method: bayes
metric: {name: valid/si_sdr_db, goal: maximize}
run_cap: 14
early_terminate: {type: hyperband, min_iter: 1, eta: 2}  # counted in validations
command:
  - soundfence
  - train
  - fence/poster
  - model.name=beam-fence
  - data.batch_size=2
  - data.valid_scenes=12
  - trainer.max_steps=480
  - trainer.val_check_interval=160
  - ${args_no_hyphens}
parameters:
  optim:
    parameters:
      name: {values: [muon, adam]}
      lr: {distribution: log_uniform_values, min: 0.001, max: 0.03}
  model:
    parameters:
      width: {values: [24, 48]}
      loading: {distribution: log_uniform_values, min: 0.0002, max: 0.05}
