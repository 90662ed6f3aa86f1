"""Share out a ReLU network's score among its inputs, by a backward pass with rules of our own.

This is layer-wise relevance propagation with the z+ rule: a neuron hands its relevance to its inputs in
proportion to their positive contributions. Nothing is lost, so the inputs' relevances add up to the score.
"""

import numpy as np

from autodiff import extend

MATMUL, ADD, MAXIMUM = map(extend.lookup, (np.matmul, np.add, np.maximum))


def shares(step, relevance):
    """The relevance that one step hands to each of its operands."""
    followed = [k for k, parent in enumerate(step.parents) if parent is not None]
    if step.primitive is MATMUL and len(followed) == 1:
        (k,) = followed
        args = [x if j == k else np.maximum(x, 0) for j, x in enumerate(step.args)]
        total = MATMUL(*args)
        ratio = np.divide(relevance, total, out=np.zeros_like(total), where=total != 0)
        pulled = extend.pull(MATMUL, ratio, total, args, step.options)
        return [x * share for x, share in zip(args, pulled)]
    if step.primitive in (ADD, MAXIMUM) and len(followed) == 1:  # a bias and a ReLU keep none
        return [relevance, relevance]
    if step.primitive.name in ("take", "reshape", "transpose", "copy"):
        return step.pull(relevance)
    raise NotImplementedError(f"There is no relevance rule for this use of {step.primitive.name}.")


def relevance(f, x):
    """The part of the scalar ``f(x)`` that is owed to each element of `x`, which must not be negative."""
    record = extend.record(f, x)
    found = {record.outputs[0]: record.value}
    for position, step in reversed(list(enumerate(record.steps))):
        if step.primitive is not None and position in found:
            for parent, share in zip(step.parents, shares(step, found.pop(position))):
                if parent is not None:
                    found[parent] = found.get(parent, 0.0) + share
    return found.get(0, np.zeros_like(x))


def network(layers, x):
    for weights, bias in layers[:-1]:
        x = np.maximum(x @ weights + bias, 0)
    return x @ layers[-1][0] + layers[-1][1]


def relevance_by_hand(layers, x, label):
    """The rule as papers state it, with a sum over each neuron's inputs."""
    activations = [x]
    for weights, bias in layers[:-1]:
        activations.append(np.maximum(activations[-1] @ weights + bias, 0))
    scores = network(layers, x)
    found = np.where(np.arange(len(scores)) == label, scores, 0.0)
    for (weights, _), a in zip(layers[::-1], activations[::-1]):
        contributions = a[:, None] * np.maximum(weights, 0)
        used = [j for j in range(len(found)) if found[j]]
        found = sum(contributions[:, j] / contributions[:, j].sum() * found[j] for j in used)
    return found


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    sizes = [(6, 8), (8, 8), (8, 3)]
    layers = [(generator.normal(size=size), -0.1 * generator.random(size[1])) for size in sizes]
    x = generator.random(6)
    label = np.argmax(network(layers, x))
    found = relevance(lambda x: network(layers, x)[label], x)
    np.testing.assert_allclose(found, relevance_by_hand(layers, x, label))
    np.testing.assert_allclose(found.sum(), network(layers, x)[label])
    print(f"The score {network(layers, x)[label]:.3f} of class {label} is the sum of {found.round(3)}")
