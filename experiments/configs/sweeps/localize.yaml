# A standard W&B sweep file. It takes under ten minutes on two cores.
method: bayes
metric: {name: valid/mae_m, goal: minimize}
run_cap: 14
early_terminate: {type: hyperband, min_iter: 1, eta: 2}  # counted in validations
command:
  - soundfence
  - train
  - localize/paper
  - model.name=pair-map
  - data.nodes=10
  - data.train_nodes=[4, 12]
  - data.batch_size=4
  - data.valid_scenes=100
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
      width: {values: [32, 64]}
      anchors: {min: 4, max: 8}
