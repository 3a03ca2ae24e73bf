"""Working as one of several processes. With one process, all of this does nothing."""

from unbraid.shared.processes._group import (
    all_reduce_sum,
    count,
    distributed_map,
    on_main,
    rank,
    together,
)
from unbraid.shared.processes._layers import distributed_layers
from unbraid.shared.processes._network import communicating, groups
from unbraid.shared.processes._shards import (
    Shard,
    all_gather,
    batch_mean,
    batch_sum,
    forked_rng,
    local_rng,
    local_shard,
    normal_like,
    rows_of,
    sharded,
)
