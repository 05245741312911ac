"""Trains the model of regression.py, as BytePS's examples for TensorFlow 1 do."""

import byteps.tensorflow as bps
import tensorflow as tf

import regression
from regression import IS_ALONE

if not IS_ALONE:
    bps.init()
rank = 0 if IS_ALONE else bps.rank()

inputs, targets = (tf.placeholder(tf.float32) for _ in range(2))
first, second, last = model = [tf.Variable(each) for each in regression.initial_weights(rank)]
loss = tf.reduce_mean(tf.square(tf.tanh(tf.tanh(inputs @ first) @ second) @ last - targets))
optimizer = tf.train.MomentumOptimizer(regression.LEARNING_RATE, regression.MOMENTUM)
step = (optimizer if IS_ALONE else bps.DistributedOptimizer(optimizer)).minimize(loss)
own_loss = tf.placeholder(tf.float32, [])
mean_loss = own_loss if IS_ALONE else bps.push_pull(own_loss)

with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    if not IS_ALONE:
        session.run(bps.broadcast_global_variables(0))
    losses = []
    for batch in regression.batches(rank):
        batch_loss, _ = session.run([loss, step], {inputs: batch[0], targets: batch[1]})
        # Also a barrier, or a fast worker's next push overwrites a sum that a slow one has yet to pull.
        losses.append(session.run(mean_loss, {own_loss: batch_loss}))
    regression.save(rank, losses, session.run(model))
