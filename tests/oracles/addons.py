"""A script for iNNvestigate's environment: adds tensorflow-addons' answers to an .npz file."""

import sys

import numpy as np
import tensorflow as tf
import tensorflow_addons as tfa

given = dict(np.load(sys.argv[1]))
weight = tf.Variable(given["path"][0])
optimizer = tfa.optimizers.MovingAverage(
    tf.keras.optimizers.legacy.SGD(1.0), average_decay=float(given["momentum"])
)
for value in given["path"][1:]:
    optimizer.apply_gradients([(weight - value, weight)])
optimizer.assign_average_vars([weight])
blurred = [
    tfa.image.gaussian_filter2d(image, int(given["taps"]), float(sigma), "REFLECT")
    for image, sigma in zip(given["images"], given["sigmas"], strict=True)
]
np.savez(sys.argv[1], **given, average=weight.numpy(), blurred=blurred)
