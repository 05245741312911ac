"""Trains the model of regression.py, as BytePS's examples for PyTorch do."""

import byteps.torch as bps
import torch

import regression
from regression import IS_ALONE

torch.set_num_threads(1)
if not IS_ALONE:
    bps.init()
rank = 0 if IS_ALONE else bps.rank()

model = torch.nn.ParameterList(
    [torch.nn.Parameter(torch.from_numpy(each)) for each in regression.initial_weights(rank)]
)
optimizer = torch.optim.SGD(model.parameters(), regression.LEARNING_RATE, regression.MOMENTUM)
# Every tensor that BytePS sees lives to the end. A thread of BytePS that frees one needs the GIL, which
# `synchronize` holds while it waits for that thread.
state, mean_loss = model.state_dict(), torch.zeros(())
if not IS_ALONE:
    optimizer = bps.DistributedOptimizer(optimizer, named_parameters=model.named_parameters())
    bps.broadcast_parameters(state, root_rank=0)

losses = []
for inputs, targets in regression.batches(rank):
    optimizer.zero_grad()
    first, second, last = model
    outputs = torch.tanh(torch.tanh(torch.from_numpy(inputs) @ first) @ second) @ last
    loss = torch.nn.functional.mse_loss(outputs, torch.from_numpy(targets))
    loss.backward()
    optimizer.step()
    if not IS_ALONE:
        # Also a barrier, or a fast worker's next push overwrites a sum that a slow one has yet to pull.
        loss = bps.synchronize(bps.byteps_push_pull(mean_loss.copy_(loss.detach()), name="loss"))
    losses.append(loss.item())

regression.save(rank, losses, [each.detach().numpy() for each in model])
