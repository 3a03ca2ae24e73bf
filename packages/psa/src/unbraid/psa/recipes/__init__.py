"""The models that psa can train.

`config.recipe` names one of the modules here, which has:

- `build_model(config, shape, cache)`: the module that training starts from;
- `Objective(model, config)`: from a batch to its losses;
- `fit(model, config, run, cache, used, held_out)`: trains it on images;
- `Trained(run, config, model, cache)`: applies it;
- `add_scores(result, model, images)` and `add_pictures(report, model, result)`: its part of an
  evaluation. The second returns what looks wrong;
- `compare(models, images)`: the agreement of every two runs, and of each with any true factors.
"""
