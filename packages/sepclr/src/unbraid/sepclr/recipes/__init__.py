"""The models that sepclr can train.

`config.recipe` names one of the modules here, or a rival in `experiments`, which has:

- `build_model(config, shape, encoder)`: the module that training starts from;
- `Objective(model, config, kind, categorical)`: from a batch to its losses;
- `fit(model, config, run, data)`: trains it on a `TrainingSet`, unless the run is finished.
"""
