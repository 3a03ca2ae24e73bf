"""The models that sta can train.

`config.recipe` names one of the modules here, or the rivals in `experiments`, which has:

- `build_model(config)`: the module that training starts from;
- `Objective(model, config)`: from a batch of clips to its losses, if it is trained by gradients;
- `adapt(model, config, source)`: sets what it has in closed form, before the first step;
- `load(run, config, device)`: the trained model.
"""
